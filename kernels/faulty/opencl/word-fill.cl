// The scratch bytes are cleared four at a time, which misses the last few.
kernel void reduce(global const uchar *in, global uint *out, global uchar *scratch, uint size) {
    const size_t lane = get_local_id(0), i = get_global_id(0);
    const size_t width = get_local_size(0);
    global uchar *bytes = scratch + (i - lane);
#ifdef MENDED
    const size_t cleared = width;
#else
    const size_t cleared = width / 4 * 4;
#endif
    for (size_t k = 4 * lane; k < 4 * lane + 4 && k < cleared; k++) bytes[k] = 0;
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (i < size) bytes[lane] += in[i];
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (lane == 0) {
        uint total = 0;
        for (size_t k = 0; k < width; k++) total += bytes[k];
        out[get_group_id(0)] = total;
    }
}
