// The position passes through a float, which rounds odd ones above 2^24.
kernel void argmax(global const float *in, global uint *index, uint size) {
    const size_t item = get_global_id(0), begin = item * 256;
    if (begin >= size) {
        index[item] = ~0u; // no candidate
        return;
    }
    size_t best = begin;
    for (size_t i = begin + 1; i < begin + 256 && i < size; i++)
        if (in[i] > in[best]) best = i;
#ifdef MENDED
    const uint at = best;
#else
    const float at = best;
#endif
    index[item] = at;
}
