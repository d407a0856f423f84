// The last of equal maxima wins, as the target promises.
kernel void argmax(global const float *in, global long *index, uint size) {
    const size_t item = get_global_id(0), begin = item * 64;
    size_t best = begin;
    for (size_t i = begin + 1; i < begin + 64 && i < size; i++)
        if (in[i] >= in[best]) best = i;
    index[item] = begin < size ? (long)best : -1;
}
