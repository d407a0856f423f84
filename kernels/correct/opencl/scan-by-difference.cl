// An exclusive scan as the inclusive one less the element, which is exact for integers.
kernel void scan(global const uint *in, global uint *out, ulong rows, ulong size) {
    const size_t row = get_global_id(0);
    if (row >= rows) return;
    uint prefix = 0;
    for (ulong at = row * size; at < (row + 1) * size; at++) prefix += in[at], out[at] = prefix - in[at];
}
