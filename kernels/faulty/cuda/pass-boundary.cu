// A pass loses its last element whenever that is a thread's second.
extern "C" __global__ void reduce(const unsigned *in, unsigned *out, unsigned size) {
    extern __shared__ unsigned lanes[];
    const size_t lane = threadIdx.x;
    const size_t i = (size_t)blockIdx.x * 2 * blockDim.x + lane, j = i + blockDim.x;
    unsigned total = i < size ? in[i] : 0;
#ifdef MENDED
    if (j < size) total += in[j];
#else
    if (j < size - 1) total += in[j];
#endif
    lanes[lane] = total;
    __syncthreads();
    for (size_t width = blockDim.x; width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        __syncthreads();
    }
    if (lane == 0) out[blockIdx.x] = lanes[0];
}
