// The rows are read as if no padding lay between them.
extern "C" __global__ void reduce(const unsigned *in, unsigned *out, size_t rows, size_t size,
                                  size_t pitch) {
    const size_t row = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (row >= rows) return;
#ifdef MENDED
    in += row * pitch;
#else
    in += row * size;
#endif
    unsigned total = 0;
    for (size_t i = 0; i < size; i++) total += in[i];
    out[row] = total;
}
