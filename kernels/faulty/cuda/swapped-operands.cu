// The right operand is applied before the left.

// Applies the map a, then b. A map x -> m*x + c has m in its high half.
__device__ unsigned compose(unsigned a, unsigned b) {
    return ((a >> 16) * (b >> 16) << 16) | (((a & 0xffff) * (b >> 16) + b) & 0xffff);
}

extern "C" __global__ void reduce(const unsigned *in, unsigned *out, unsigned size) {
    extern __shared__ unsigned lanes[];
    const size_t lane = threadIdx.x, i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    const size_t width = blockDim.x;
    lanes[lane] = i < size ? in[i] : 0x10000;
    __syncthreads();
    for (size_t gap = 1; gap < width; gap *= 2) {
        if (lane % (2 * gap) == 0 && lane + gap < width)
#ifdef MENDED
            lanes[lane] = compose(lanes[lane], lanes[lane + gap]);
#else
            lanes[lane] = compose(lanes[lane + gap], lanes[lane]);
#endif
        __syncthreads();
    }
    if (lane == 0) out[blockIdx.x] = lanes[0];
}
