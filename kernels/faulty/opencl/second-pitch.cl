// The second input is read with the pitch of the first, which is dense.
kernel void reduce(global const uint *x, global const uint *y, global uint *out, ulong rows, ulong size,
                   ulong y_pitch) {
    const size_t row = get_global_id(0);
    if (row >= rows) return;
#ifdef MENDED
    y += row * y_pitch;
#else
    y += row * size;
#endif
    uint total = 0;
    for (ulong i = 0; i < size; i++) total += x[row * size + i] * y[i];
    out[row] = total;
}
