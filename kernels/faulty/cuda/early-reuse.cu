// The first lane is cleared for reuse while other threads may still be reading it, though none
// needs it.
extern "C" __global__ void reduce(const unsigned *in, unsigned *out, unsigned size) {
    extern __shared__ unsigned lanes[];
    const size_t lane = threadIdx.x, i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    lanes[lane] = i < size ? in[i] : 0;
    __syncthreads();
    for (size_t width = blockDim.x; width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        __syncthreads();
    }
    const unsigned total = static_cast<volatile unsigned *>(lanes)[0];
#ifdef MENDED
    __syncthreads();
#endif
    if (lane == 0) {
        lanes[0] = 0;
        out[blockIdx.x] = total;
    }
}
