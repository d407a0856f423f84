// A fused multiply-add rounds once where a product and a sum round twice.
extern "C" __global__ void reduce(const float *x, const float *y, float *out, unsigned size) {
    extern __shared__ float lanes[];
    const size_t lane = threadIdx.x;
    float total = 0;
    for (size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x; i < size;
         i += size_t(gridDim.x) * blockDim.x)
        total = fma(x[i], y[i], total);
    lanes[lane] = total;
    __syncthreads();
    for (size_t width = blockDim.x; width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        __syncthreads();
    }
    if (lane == 0) out[blockIdx.x] = lanes[0];
}
