// The input is read as float4 although it need not start at a multiple of 16 bytes.
extern "C" __global__ void reduce(const float *in, float *out, unsigned size) {
    extern __shared__ float lanes[];
    const size_t lane = threadIdx.x, i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    float total = 0;
    if (i < size / 4) {
#ifdef MENDED
        const float4 v = make_float4(in[4 * i], in[4 * i + 1], in[4 * i + 2], in[4 * i + 3]);
#else
        const float4 v = reinterpret_cast<const float4 *>(in)[i];
#endif
        total = v.x + v.y + v.z + v.w;
    }
    if (i == 0)
        for (size_t k = size - size % 4; k < size; k++) total += in[k];
    lanes[lane] = total;
    __syncthreads();
    for (size_t width = blockDim.x; width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        __syncthreads();
    }
    if (lane == 0) out[blockIdx.x] = lanes[0];
}
