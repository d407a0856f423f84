// An exclusive scan as the inclusive one less the element, which is exact for integers.
extern "C" __global__ void scan(const unsigned *in, unsigned *out, size_t rows, size_t size) {
    const size_t row = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    unsigned prefix = 0;
    for (size_t at = row * size; at < (row + 1) * size; at++) prefix += in[at], out[at] = prefix - in[at];
}
