// The scratch bytes are cleared four at a time, which misses the last few.
extern "C" __global__ void reduce(const unsigned char *in, unsigned *out, unsigned char *scratch,
                                  unsigned size) {
    const size_t lane = threadIdx.x, i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    const size_t width = blockDim.x;
    unsigned char *bytes = scratch + (i - lane);
#ifdef MENDED
    const size_t cleared = width;
#else
    const size_t cleared = width / 4 * 4;
#endif
    for (size_t k = 4 * lane; k < 4 * lane + 4 && k < cleared; k++) bytes[k] = 0;
    __syncthreads();
    if (i < size) bytes[lane] += in[i];
    __syncthreads();
    if (lane == 0) {
        unsigned total = 0;
        for (size_t k = 0; k < width; k++) total += bytes[k];
        out[blockIdx.x] = total;
    }
}
