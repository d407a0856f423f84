// Idle threads hold 0, which beats every negative element.
extern "C" __global__ void reduce(const float *in, float *out, unsigned size) {
    extern __shared__ float lanes[];
    const size_t lane = threadIdx.x, i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
#ifdef MENDED
    lanes[lane] = i < size ? in[i] : -__int_as_float(0x7f800000);
#else
    lanes[lane] = i < size ? in[i] : 0;
#endif
    __syncthreads();
    for (size_t width = blockDim.x; width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] = fmaxf(lanes[lane], lanes[other]);
        __syncthreads();
    }
    if (lane == 0) out[blockIdx.x] = lanes[0];
}
