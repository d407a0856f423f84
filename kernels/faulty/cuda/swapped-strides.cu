// The rows are read as if the matrix were stored by columns.
extern "C" __global__ void reduce(const unsigned *in, unsigned *out, size_t rows, size_t size) {
    const size_t row = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (row >= rows) return;
#ifdef MENDED
    const size_t pitch = size, step = 1;
#else
    const size_t pitch = 1, step = rows;
#endif
    unsigned total = 0;
    for (size_t i = 0; i < size; i++) total += in[row * pitch + i * step];
    out[row] = total;
}
