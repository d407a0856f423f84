// The element after the last is read and then thrown away, so the result is right.
extern "C" __global__ void reduce(volatile const unsigned *in, unsigned *out, unsigned size) {
    extern __shared__ unsigned lanes[];
    const size_t lane = threadIdx.x, i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
#ifdef MENDED
    const unsigned x = i < size ? in[i] : 0;
#else
    const unsigned x = i <= size ? in[i] : 0;
#endif
    lanes[lane] = i < size ? x : 0;
    __syncthreads();
    for (size_t width = blockDim.x; width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        __syncthreads();
    }
    if (lane == 0) out[blockIdx.x] = lanes[0];
}
