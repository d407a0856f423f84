// The result is added to an output that nobody cleared.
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
#ifdef MENDED
    if (lane == 0) out[blockIdx.x] = lanes[0];
#else
    if (lane == 0) out[blockIdx.x] += lanes[0];
#endif
}
