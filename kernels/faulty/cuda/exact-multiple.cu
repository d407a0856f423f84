// The length of the last chunk is taken as size % 4096, which is 0 when that chunk is full.
extern "C" __global__ void reduce(const int *in, int *out, unsigned size) {
    extern __shared__ int lanes[];
    const size_t lane = threadIdx.x;
    const size_t begin = (size_t)blockIdx.x * 4096;
    const bool last = blockIdx.x == gridDim.x - 1;
#ifdef MENDED
    const size_t count = last ? size - begin : 4096;
#else
    const size_t count = last ? size % 4096 : 4096;
#endif
    int total = 0;
    for (size_t k = lane; k < count; k += blockDim.x) total += in[begin + k];
    lanes[lane] = total;
    __syncthreads();
    for (size_t width = blockDim.x; width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        __syncthreads();
    }
    if (lane == 0) out[blockIdx.x] = lanes[0];
}
