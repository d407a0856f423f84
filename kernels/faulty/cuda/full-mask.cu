// The shuffles take all 32 lanes for granted, though those past the end have returned.
extern "C" __global__ void reduce(const int *in, int *out, unsigned size) {
    const size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
#ifndef MENDED
    if (i >= size) return;
#endif
    int total = i < size ? in[i] : 0;
    for (int gap = 16; gap > 0; gap /= 2) total += __shfl_down_sync(0xffffffff, total, gap);
    if (threadIdx.x % 32 == 0) atomicAdd(out, total);
}
