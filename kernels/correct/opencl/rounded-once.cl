// An f16 sum that accumulates in f32 from last to first and rounds once, to infinity if need be.
kernel void reduce(global const half *in, global half *out, ulong rows, ulong size) {
    const size_t row = get_global_id(0);
    if (row >= rows) return;
    float total = 0;
    for (ulong i = size; i > 0; i--) total += vload_half(row * size + i - 1, in);
    vstore_half_rte(total, row, out);
}
