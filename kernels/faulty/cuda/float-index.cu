// The position passes through a float, which rounds odd ones above 2^24.
extern "C" __global__ void argmax(const float *in, unsigned *index, unsigned size) {
    const size_t item = size_t(blockIdx.x) * blockDim.x + threadIdx.x, begin = item * 256;
    if (begin >= size) {
        index[item] = ~0u; // no candidate
        return;
    }
    size_t best = begin;
    for (size_t i = begin + 1; i < begin + 256 && i < size; i++)
        if (in[i] > in[best]) best = i;
#ifdef MENDED
    const unsigned at = best;
#else
    const float at = best;
#endif
    index[item] = at;
}
