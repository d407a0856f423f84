// A row's offset passes through an int, which turns negative at 2^31.
extern "C" __global__ void reduce(const unsigned char *in, unsigned *out, size_t size) {
    extern __shared__ unsigned lanes[];
    const size_t lane = threadIdx.x, row = blockIdx.x;
#ifdef MENDED
    const size_t first = row * size;
#else
    const int first = row * size;
#endif
    const unsigned char *cells = in + first;
    unsigned total = 0;
    for (size_t i = lane; i < size; i += blockDim.x) total += cells[i];
    lanes[lane] = total;
    __syncthreads();
    for (size_t width = blockDim.x; width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        __syncthreads();
    }
    if (lane == 0) out[row] = lanes[0];
}
