// Only an element above -inf can win, so a row of -inf has no position.
kernel void argmax(global const float *in, global int *index, ulong rows, int size) {
    const size_t row = get_global_id(0);
    if (row >= rows) return;
    float best = -INFINITY;
#ifdef MENDED
    int at = 0;
#else
    int at = -1;
#endif
    for (int i = 0; i < size; i++)
        if (in[row * size + i] > best) best = in[row * size + i], at = i;
    index[row] = at;
}
