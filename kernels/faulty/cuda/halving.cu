// Halving an odd width loses its last lane.
extern "C" __global__ void reduce(const float *in, float *out, unsigned size) {
    extern __shared__ float lanes[];
    const size_t lane = threadIdx.x, i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    lanes[lane] = i < size ? in[i] : 0;
    __syncthreads();
    for (size_t width = blockDim.x; width > 1;) {
#ifdef MENDED
        const size_t kept = (width + 1) / 2;
#else
        const size_t kept = width / 2;
#endif
        if (lane < width / 2) lanes[lane] += lanes[lane + kept];
        __syncthreads();
        width = kept;
    }
    if (lane == 0) out[blockIdx.x] = lanes[0];
}
