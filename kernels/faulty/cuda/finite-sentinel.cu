// The minimum starts at the largest finite float, which beats infinity.
extern "C" __global__ void reduce(const float *in, float *out, unsigned size) {
    extern __shared__ float lanes[];
    const size_t lane = threadIdx.x;
#ifdef MENDED
    float total = __int_as_float(0x7f800000);
#else
    float total = 3.402823466e38f;
#endif
    for (size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x; i < size;
         i += size_t(gridDim.x) * blockDim.x)
        total = fminf(total, in[i]);
    lanes[lane] = total;
    __syncthreads();
    for (size_t width = blockDim.x; width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] = fminf(lanes[lane], lanes[other]);
        __syncthreads();
    }
    if (lane == 0) out[blockIdx.x] = lanes[0];
}
