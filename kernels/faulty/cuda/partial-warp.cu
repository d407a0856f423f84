// The number of warps is rounded down, which loses a partial last warp.
extern "C" __global__ void reduce(const int *in, int *out, unsigned size) {
    __shared__ int totals[32];
    const unsigned lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const unsigned width = min(32u, blockDim.x - 32 * warp), mask = 0xffffffffu >> (32 - width);
    const size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    int total = i < size ? in[i] : 0;
    for (unsigned gap = 16; gap > 0; gap /= 2) {
        const bool paired = lane < gap && lane + gap < width;
        const int other = __shfl_sync(mask, total, paired ? lane + gap : lane);
        if (paired) total += other;
    }
    if (lane == 0) totals[warp] = total;
    __syncthreads();
#ifdef MENDED
    const unsigned warps = (blockDim.x + 31) / 32;
#else
    const unsigned warps = blockDim.x / 32;
#endif
    if (threadIdx.x == 0) {
        for (unsigned k = 1; k < warps; k++) total += totals[k];
        out[blockIdx.x] = total;
    }
}
