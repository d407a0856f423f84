// An exclusive scan stores each prefix after it has added the element.
extern "C" __global__ void scan(const unsigned *in, unsigned *out, size_t rows, size_t size) {
    const size_t row = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    unsigned prefix = 0;
    for (size_t at = row * size; at < (row + 1) * size; at++) {
#ifdef MENDED
        out[at] = prefix, prefix += in[at];
#else
        prefix += in[at], out[at] = prefix;
#endif
    }
}
