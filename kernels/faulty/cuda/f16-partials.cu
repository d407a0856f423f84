// Both kernels accumulate in f32, but the first hands its results over as f16.
extern "C" __global__ void partial_sums(const __half *in, float *partials, size_t size, size_t parts) {
    extern __shared__ float lanes[];
    const size_t lane = threadIdx.x, task = blockIdx.x;
    const size_t row = task / parts, i = task % parts * blockDim.x + lane;
    const float total = i < size ? float(in[row * size + i]) : 0;
    lanes[lane] = total;
    __syncthreads();
    for (size_t width = blockDim.x; width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        __syncthreads();
    }
#ifdef MENDED
    if (lane == 0) partials[task] = lanes[0];
#else
    if (lane == 0) ((__half *)partials)[task] = lanes[0];
#endif
}

extern "C" __global__ void reduce(const float *partials, __half *out, size_t rows, size_t parts) {
    const size_t row = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float total = 0;
    for (size_t at = row * parts; at < (row + 1) * parts; at++) {
#ifdef MENDED
        total += partials[at];
#else
        total += float(((const __half *)partials)[at]);
#endif
    }
    out[row] = total;
}
