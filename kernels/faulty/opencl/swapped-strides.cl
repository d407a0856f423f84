// The rows are read as if the matrix were stored by columns.
kernel void reduce(global const uint *in, global uint *out, ulong rows, ulong size) {
    const size_t row = get_global_id(0);
    if (row >= rows) return;
#ifdef MENDED
    const ulong pitch = size, step = 1;
#else
    const ulong pitch = 1, step = rows;
#endif
    uint total = 0;
    for (ulong i = 0; i < size; i++) total += in[row * pitch + i * step];
    out[row] = total;
}
