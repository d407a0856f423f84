// The result has 64 bits, but the lanes have 32.
#ifdef MENDED
typedef long long Lane;
#else
typedef int Lane;
#endif

extern "C" __global__ void reduce(const int *in, long long *out, unsigned size) {
    extern __shared__ Lane lanes[];
    const size_t lane = threadIdx.x, i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    lanes[lane] = i < size ? in[i] : 0;
    __syncthreads();
    for (size_t width = blockDim.x; width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        __syncthreads();
    }
    if (lane == 0) out[blockIdx.x] = lanes[0];
}
