// Every addition is rounded to the result's f16, though the sum is promised in f32.
__device__ float add(float a, float b) {
#ifdef MENDED
    return a + b;
#else
    return __half2float(__float2half(a + b));
#endif
}

extern "C" __global__ void reduce(const __half *in, __half *out, size_t size) {
    extern __shared__ float lanes[];
    const size_t lane = threadIdx.x, row = blockIdx.x;
    float total = 0;
    for (size_t i = lane; i < size; i += blockDim.x)
        total = add(total, float(in[row * size + i]));
    lanes[lane] = total;
    __syncthreads();
    for (size_t width = blockDim.x; width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] = add(lanes[lane], lanes[other]);
        __syncthreads();
    }
    if (lane == 0) out[row] = lanes[0];
}
