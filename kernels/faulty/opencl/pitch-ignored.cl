// The rows are read as if no padding lay between them.
kernel void reduce(global const uint *in, global uint *out, ulong rows, ulong size, ulong pitch) {
    const size_t row = get_global_id(0);
    if (row >= rows) return;
#ifdef MENDED
    in += row * pitch;
#else
    in += row * size;
#endif
    uint total = 0;
    for (ulong i = 0; i < size; i++) total += in[i];
    out[row] = total;
}
