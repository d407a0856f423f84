// The blocks take the rows from last to first, but store from first to last.
extern "C" __global__ void reduce(const unsigned *in, unsigned *out, size_t rows, size_t size) {
    extern __shared__ unsigned lanes[];
    const size_t lane = threadIdx.x, row = rows - 1 - blockIdx.x;
    unsigned total = 0;
    for (size_t i = lane; i < size; i += blockDim.x) total += in[row * size + i];
    lanes[lane] = total;
    __syncthreads();
    for (size_t width = blockDim.x; width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        __syncthreads();
    }
#ifdef MENDED
    if (lane == 0) out[row] = lanes[0];
#else
    if (lane == 0) out[blockIdx.x] = lanes[0];
#endif
}
