// An exclusive scan stores each prefix after it has added the element.
kernel void scan(global const uint *in, global uint *out, ulong rows, ulong size) {
    const size_t row = get_global_id(0);
    if (row >= rows) return;
    uint prefix = 0;
    for (ulong at = row * size; at < (row + 1) * size; at++) {
#ifdef MENDED
        out[at] = prefix, prefix += in[at];
#else
        prefix += in[at], out[at] = prefix;
#endif
    }
}
