// A second kernel of one thread adds up the results of the first.
extern "C" __global__ void partial_sums(const float *in, float *out, unsigned size) {
    extern __shared__ float lanes[];
    const size_t lane = threadIdx.x;
    float total = 0;
    for (size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x; i < size;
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

extern "C" __global__ void reduce(const float *partials, float *out, unsigned size) {
    float total = 0;
    for (unsigned k = 0; k < size; k++) total += partials[k];
    *out = total;
}
