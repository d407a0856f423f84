// The two axes that remain change places in the output.
kernel void reduce(global const uint *in, global uint *out, ulong rows, ulong size, ulong inner) {
    const size_t line = get_global_id(0);
    const size_t row = line / inner, column = line % inner;
    if (row >= rows) return;
    uint total = 0;
    for (ulong i = 0; i < size; i++) total += in[(row * size + i) * inner + column];
#ifdef MENDED
    out[row * inner + column] = total;
#else
    out[column * rows + row] = total;
#endif
}
