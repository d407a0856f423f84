// A path tuned for blocks of 192, and taken for no other, has 127 where it needs 128.
extern "C" __global__ void reduce(const unsigned *in, unsigned *out, unsigned size) {
    extern __shared__ unsigned lanes[];
    const size_t lane = threadIdx.x, i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    lanes[lane] = i < size ? in[i] : 0;
    __syncthreads();
    const bool tuned = blockDim.x == 192;
#ifdef MENDED
    if (tuned && lane < 64) lanes[lane] += lanes[lane + 64] + lanes[lane + 128];
#else
    if (tuned && lane < 64) lanes[lane] += lanes[lane + 64] + lanes[lane + 127];
#endif
    __syncthreads();
    for (size_t width = tuned ? 64 : blockDim.x; width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        __syncthreads();
    }
    if (lane == 0) out[blockIdx.x] = lanes[0];
}
