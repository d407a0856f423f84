// An atomic maximum on the bits of a float takes -0.0 for positive, where it is the lowest int.
extern "C" __global__ void reduce(const float *in, float *out, unsigned size) {
    extern __shared__ float lanes[];
    const size_t lane = threadIdx.x, i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    lanes[lane] = i < size ? in[i] : -__int_as_float(0x7f800000);
    __syncthreads();
    for (size_t width = blockDim.x; width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] = fmaxf(lanes[lane], lanes[other]);
        __syncthreads();
    }
    if (lane != 0) return;
#ifdef MENDED
    const bool positive = __float_as_int(lanes[0]) >= 0;
#else
    const bool positive = lanes[0] >= 0;
#endif
    if (positive) atomicMax((int *)out, __float_as_int(lanes[0]));
    else atomicMin((unsigned *)out, __float_as_uint(lanes[0]));
}
