// The starting value is added to the last of a row's two partial results, after its elements.
extern "C" __global__ void reduce(const float *in, float *out, size_t rows, size_t size, float start) {
    const size_t row = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float totals[2] = {0, 0};
    for (size_t i = 0; i < size; i++) totals[i % 2] += in[row * size + i];
    out[2 * row] = totals[0], out[2 * row + 1] = totals[1] + start;
}
