// An all-reduce that adds from the lanes below, so only the last lane gets the total.
extern "C" __global__ void reduce(const unsigned *in, unsigned *out, size_t size) {
    extern __shared__ unsigned lanes[];
    const size_t lane = threadIdx.x, width = blockDim.x, row = blockIdx.x;
    unsigned prefix = 0;
    for (size_t i = lane; i < size; i += width) prefix += in[row * size + i];
    for (size_t gap = 1;; gap *= 2) {
        lanes[lane] = prefix;
        __syncthreads();
        if (gap >= width) break;
        if (lane >= gap) prefix += lanes[lane - gap];
        __syncthreads();
    }
#ifdef MENDED
    out[row * width + lane] = lanes[width - 1];
#else
    out[row * width + lane] = prefix;
#endif
}
