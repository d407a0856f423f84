// The target promises to propagate NaN, but fmax drops it.
__device__ float larger(float a, float b) {
#ifdef MENDED
    return a != a || a > b ? a : b;
#else
    return fmaxf(a, b);
#endif
}

extern "C" __global__ void reduce(const float *in, float *out, unsigned size) {
    extern __shared__ float lanes[];
    const size_t lane = threadIdx.x;
    float total = -__int_as_float(0x7f800000);
    for (size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x; i < size;
         i += size_t(gridDim.x) * blockDim.x)
        total = larger(total, in[i]);
    lanes[lane] = total;
    __syncthreads();
    for (size_t width = blockDim.x; width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] = larger(lanes[lane], lanes[other]);
        __syncthreads();
    }
    if (lane == 0) out[blockIdx.x] = lanes[0];
}
