// The two axes that remain change places in the output.
extern "C" __global__ void reduce(const unsigned *in, unsigned *out, size_t rows, size_t size,
                                  size_t inner) {
    const size_t line = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    const size_t row = line / inner, column = line % inner;
    if (row >= rows) return;
    unsigned total = 0;
    for (size_t i = 0; i < size; i++) total += in[(row * size + i) * inner + column];
#ifdef MENDED
    out[row * inner + column] = total;
#else
    out[column * rows + row] = total;
#endif
}
