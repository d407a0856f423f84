// The steps of the tree have no barrier between them, so warps overtake one another.
extern "C" __global__ void reduce(const unsigned *in, unsigned *out, unsigned size) {
    extern __shared__ unsigned lanes[];
    const size_t lane = threadIdx.x, i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    lanes[lane] = i < size ? in[i] : 0;
    const size_t width = blockDim.x;
    size_t gap = 1;
    while (2 * gap < width) gap *= 2;
    __syncthreads();
    for (; gap > 0; gap /= 2) {
        if (lane < gap && lane + gap < width) lanes[lane] += lanes[lane + gap];
#ifdef MENDED
        __syncthreads();
#endif
    }
    if (lane == 0) out[blockIdx.x] = lanes[0];
}
