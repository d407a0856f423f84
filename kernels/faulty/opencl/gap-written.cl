// A scan stores four cells at a time wherever the pitch has room, and so writes between the rows.
kernel void scan(global const uint *in, global uint *out, ulong rows, ulong size, ulong pitch) {
    const size_t row = get_global_id(0);
    if (row >= rows) return;
#ifdef MENDED
    const ulong end = size;
#else
    const ulong end = row + 1 < rows ? min((size + 3) / 4 * 4, pitch) : size;
#endif
    uint prefix = 0;
    for (ulong i = 0; i < end; i++) {
        if (i < size) prefix += in[row * pitch + i];
        out[row * pitch + i] = prefix;
    }
}
