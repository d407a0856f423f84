// The total starts from a segment's first element, which for an empty one is the next segment's.
kernel void reduce(global const uint *in, global const uint *offsets, global uint *out, uint rows,
                   uint size) {
    const size_t row = get_global_id(0);
    if (row >= rows) return;
    const size_t begin = offsets[row], end = offsets[row + 1];
#ifdef MENDED
    uint total = begin < end ? in[begin] : 0;
#else
    uint total = begin < size ? in[begin] : 0;
#endif
    for (size_t i = begin + 1; i < end; i++) total += in[i];
    out[row] = total;
}
