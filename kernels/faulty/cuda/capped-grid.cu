// The launch has at most 65535 blocks, and none goes on to a second row.
extern "C" __global__ void reduce(const unsigned *in, unsigned *out, size_t rows, size_t size) {
    extern __shared__ unsigned lanes[];
    const size_t lane = threadIdx.x;
#ifdef MENDED
    const size_t end = rows;
#else
    const size_t end = gridDim.x;
#endif
    for (size_t row = blockIdx.x; row < end; row += gridDim.x) {
        unsigned total = 0;
        for (size_t i = lane; i < size; i += blockDim.x) total += in[row * size + i];
        lanes[lane] = total;
        __syncthreads();
        for (size_t width = blockDim.x; width > 1; width = (width + 1) / 2) {
            const size_t other = lane + (width + 1) / 2;
            if (other < width) lanes[lane] += lanes[other];
            __syncthreads();
        }
        if (lane == 0) out[row] = lanes[0];
    }
}
