// The position passes through an int, which turns negative at 2^31.
extern "C" __global__ void argmax(const unsigned char *in, long long *index, size_t size) {
    const size_t item = size_t(blockIdx.x) * blockDim.x + threadIdx.x, begin = item * 4096;
    if (begin >= size) {
        index[item] = -1; // no candidate
        return;
    }
    size_t best = begin;
    for (size_t i = begin + 1; i < begin + 4096 && i < size; i++)
        if (in[i] > in[best]) best = i;
#ifdef MENDED
    const long long at = best;
#else
    const int at = best;
#endif
    index[item] = at;
}
