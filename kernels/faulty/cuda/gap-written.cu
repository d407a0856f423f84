// A scan stores four cells at a time wherever the pitch has room, and so writes between the rows.
extern "C" __global__ void scan(const unsigned *in, unsigned *out, size_t rows, size_t size,
                                size_t pitch) {
    const size_t row = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (row >= rows) return;
#ifdef MENDED
    const size_t end = size;
#else
    const size_t end = row + 1 < rows ? min((size + 3) / 4 * 4, pitch) : size;
#endif
    unsigned prefix = 0;
    for (size_t i = 0; i < end; i++) {
        if (i < size) prefix += in[row * pitch + i];
        out[row * pitch + i] = prefix;
    }
}
