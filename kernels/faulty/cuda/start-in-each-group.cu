// Every block adds the starting value to its partial result.
extern "C" __global__ void reduce(const unsigned *in, unsigned *out, size_t size, unsigned start) {
    extern __shared__ unsigned lanes[];
    const size_t lane = threadIdx.x, i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    const unsigned total = i < size ? in[i] : 0;
    lanes[lane] = total;
    __syncthreads();
    for (size_t width = blockDim.x; width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        __syncthreads();
    }
#ifdef MENDED
    if (blockIdx.x > 0) start = 0;
#endif
    if (lane == 0) out[blockIdx.x] = start + lanes[0];
}
