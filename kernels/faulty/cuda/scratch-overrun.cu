// Idle threads store their square too, past the end of the scratch buffer.
extern "C" __global__ void reduce(const unsigned *in, unsigned *out, unsigned *squares, unsigned size) {
    extern __shared__ unsigned lanes[];
    const size_t lane = threadIdx.x, i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    lanes[lane] = i < size ? in[i] * in[i] : 0;
#ifdef MENDED
    if (i < size) squares[i] = lanes[lane];
#else
    squares[i] = lanes[lane];
#endif
    __syncthreads();
    for (size_t width = blockDim.x; width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        __syncthreads();
    }
    if (lane == 0) out[blockIdx.x] = lanes[0];
}
