// The target promises the first of equal maxima, but >= picks the last.
kernel void argmax(global const int *in, global uint *index, uint size) {
    const size_t item = get_global_id(0), begin = item * 64;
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
