// A thread takes 256 elements, and loses its share of a segment that ends just where they do.
extern "C" __global__ void reduce(const unsigned *in, const unsigned *offsets, unsigned *out,
                                  unsigned rows, unsigned size) {
    const size_t item = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    const size_t begin = item * 256, end = begin + 256 < size ? begin + 256 : size;
    if (begin >= size) return;
    size_t row = 0; // the last segment that starts at or before `begin`
    for (size_t after = rows; after - row > 1;) {
        const size_t middle = (row + after) / 2;
        if (offsets[middle] <= begin) row = middle;
        else after = middle;
    }
    unsigned total = 0;
    for (size_t i = begin; i < end; i++) {
        for (; offsets[row + 1] <= i; row++) atomicAdd(out + row, total), total = 0;
        total += in[i];
    }
#ifdef MENDED
    atomicAdd(out + row, total);
#else
    if (offsets[row + 1] > end || end == size) atomicAdd(out + row, total);
#endif
}
