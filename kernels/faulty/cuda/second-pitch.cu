// The second input is read with the pitch of the first, which is dense.
extern "C" __global__ void reduce(const unsigned *x, const unsigned *y, unsigned *out, size_t rows,
                                  size_t size, size_t y_pitch) {
    const size_t row = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (row >= rows) return;
#ifdef MENDED
    y += row * y_pitch;
#else
    y += row * size;
#endif
    unsigned total = 0;
    for (size_t i = 0; i < size; i++) total += x[row * size + i] * y[i];
    out[row] = total;
}
