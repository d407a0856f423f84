// The last step of the tree stores the result, and a block of one takes no step.
extern "C" __global__ void reduce(const int *in, int *out, unsigned size) {
    extern __shared__ int lanes[];
    const size_t lane = threadIdx.x, i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    lanes[lane] = i < size ? in[i] : 0;
#ifdef MENDED
    if (blockDim.x == 1) out[blockIdx.x] = lanes[0];
#endif
    __syncthreads();
    for (size_t width = blockDim.x; width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        if (width == 2 && lane == 0) out[blockIdx.x] = lanes[0];
        __syncthreads();
    }
}
