// A work-item takes 256 elements, and loses its share of a segment that ends just where they do.
kernel void reduce(global const uint *in, global const uint *offsets, global uint *out, uint rows,
                   uint size) {
    const size_t item = get_global_id(0);
    const size_t begin = item * 256, end = begin + 256 < size ? begin + 256 : size;
    if (begin >= size) return;
    size_t row = 0; // the last segment that starts at or before `begin`
    for (size_t after = rows; after - row > 1;) {
        const size_t middle = (row + after) / 2;
        if (offsets[middle] <= begin) row = middle;
        else after = middle;
    }
    uint total = 0;
    for (size_t i = begin; i < end; i++) {
        for (; offsets[row + 1] <= i; row++) atomic_add(out + row, total), total = 0;
        total += in[i];
    }
#ifdef MENDED
    atomic_add(out + row, total);
#else
    if (offsets[row + 1] > end || end == size) atomic_add(out + row, total);
#endif
}
