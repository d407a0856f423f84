// The position passes through a ushort, which wraps at 65536.
kernel void argmin(global const int *in, global uint *index, uint size) {
    const size_t item = get_global_id(0), begin = item * 64;
    if (begin >= size) {
        index[item] = ~0u; // no candidate
        return;
    }
    size_t best = begin;
    for (size_t i = begin + 1; i < begin + 64 && i < size; i++)
        if (in[i] < in[best]) best = i;
#ifdef MENDED
    const uint at = best;
#else
    const ushort at = best;
#endif
    index[item] = at;
}
