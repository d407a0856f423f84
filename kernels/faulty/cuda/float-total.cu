// Each thread adds its doubles in a float.
extern "C" __global__ void reduce(const double *in, double *out, unsigned size) {
    extern __shared__ double lanes[];
    const size_t lane = threadIdx.x;
#ifdef MENDED
    double total = 0;
#else
    float total = 0;
#endif
    for (size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x; i < size;
         i += size_t(gridDim.x) * blockDim.x)
        total += in[i];
    lanes[lane] = total;
    __syncthreads();
    for (size_t width = blockDim.x; width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        __syncthreads();
    }
    if (lane == 0) out[blockIdx.x] = lanes[0];
}
