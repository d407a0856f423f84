// A kernel for short rows counts the tensor's elements in 32 bits, so past 2^32 it reads the first again.
extern "C" __global__ void reduce(const unsigned char *in, unsigned *out, size_t rows, unsigned size) {
    const size_t row = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (row >= rows) return;
#ifdef MENDED
    size_t at = row * size;
#else
    unsigned at = row * size;
#endif
    unsigned total = 0;
    for (unsigned i = 0; i < size; i++, at++) total += in[at] * in[at];
    out[row] = total;
}
