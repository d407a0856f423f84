// An f16 sum that accumulates in f32 from last to first and rounds once, to infinity if need be.
extern "C" __global__ void reduce(const __half *in, __half *out, size_t rows, size_t size) {
    const size_t row = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float total = 0;
    for (size_t i = size; i > 0; i--) total += float(in[row * size + i - 1]);
    out[row] = total;
}
