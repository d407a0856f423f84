// The last six steps have no barrier, as if 32 threads ran in lockstep.
extern "C" __global__ void reduce(const int *in, int *out, unsigned size) {
    extern __shared__ int lanes[];
    const size_t lane = threadIdx.x, i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    lanes[lane] = i < size ? in[i] : 0;
    const size_t width = blockDim.x;
    size_t gap = 1;
    while (2 * gap < width) gap *= 2;
    __syncthreads();
    for (; gap > 32; gap /= 2) {
        if (lane < gap && lane + gap < width) lanes[lane] += lanes[lane + gap];
        __syncthreads();
    }
    volatile int *warp = lanes;
    for (; gap > 0; gap /= 2) {
        if (lane < gap && lane + gap < width) warp[lane] += warp[lane + gap];
#ifdef MENDED
        __syncthreads();
#endif
    }
    if (lane == 0) out[blockIdx.x] = lanes[0];
}
