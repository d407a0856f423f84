// The target promises the first of equal maxima, but >= picks the last.
extern "C" __global__ void argmax(const int *in, unsigned *index, unsigned size) {
    const size_t item = size_t(blockIdx.x) * blockDim.x + threadIdx.x, begin = item * 64;
    if (begin >= size) {
        index[item] = ~0u; // no candidate
        return;
    }
    size_t best = begin;
    for (size_t i = begin + 1; i < begin + 64 && i < size; i++)
#ifdef MENDED
        if (in[i] > in[best]) best = i;
#else
        if (in[i] >= in[best]) best = i;
#endif
    index[item] = best;
}
