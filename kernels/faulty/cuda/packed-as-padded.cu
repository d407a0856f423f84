// Packed elements of 12 bytes are read as if they took 16.
extern "C" __global__ void reduce(const float *x, const float *y, float *out, unsigned size) {
    extern __shared__ float lanes[];
    const size_t lane = threadIdx.x, i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    float total = 0;
    if (i < size) {
#ifdef MENDED
        const float3 a = ((const float3 *)x)[i], b = ((const float3 *)y)[i];
#else
        const float4 a = ((const float4 *)x)[i], b = ((const float4 *)y)[i];
#endif
        total = a.x * b.x + a.y * b.y + a.z * b.z;
    }
    lanes[lane] = total;
    __syncthreads();
    for (size_t width = blockDim.x; width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        __syncthreads();
    }
    if (lane == 0) out[blockIdx.x] = lanes[0];
}
