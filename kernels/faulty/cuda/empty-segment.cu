// The total starts from a segment's first element, which for an empty one is the next segment's.
extern "C" __global__ void reduce(const unsigned *in, const unsigned *offsets, unsigned *out,
                                  unsigned rows, unsigned size) {
    const size_t row = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    const size_t begin = offsets[row], end = offsets[row + 1];
#ifdef MENDED
    unsigned total = begin < end ? in[begin] : 0;
#else
    unsigned total = begin < size ? in[begin] : 0;
#endif
    for (size_t i = begin + 1; i < end; i++) total += in[i];
    out[row] = total;
}
