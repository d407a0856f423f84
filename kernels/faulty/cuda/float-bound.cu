// The bounds test is made in floats, which cannot tell neighbours apart above 2^24.
extern "C" __global__ void reduce(const unsigned *in, unsigned *out, unsigned size) {
    extern __shared__ unsigned lanes[];
    const size_t lane = threadIdx.x;
#ifdef MENDED
    const size_t end = size;
#else
    const float end = size;
#endif
    unsigned total = 0;
    for (size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x; i < end;
         i += size_t(gridDim.x) * blockDim.x)
        total += in[i];
    lanes[lane] = total;
    __syncthreads();
    for (size_t width = blockDim.x; width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        __syncthreads();
    }
    if (lane == 0) out[blockIdx.x] = lanes[0];
}
