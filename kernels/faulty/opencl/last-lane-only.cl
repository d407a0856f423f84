// An all-reduce that adds from the lanes below, so only the last lane gets the total.
kernel void reduce(global const uint *in, global uint *out, local uint *lanes, ulong size) {
    const size_t lane = get_local_id(0), width = get_local_size(0), row = get_group_id(0);
    uint prefix = 0;
    for (ulong i = lane; i < size; i += width) prefix += in[row * size + i];
    for (size_t gap = 1;; gap *= 2) {
        lanes[lane] = prefix;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (gap >= width) break;
        if (lane >= gap) prefix += lanes[lane - gap];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
#ifdef MENDED
    out[row * width + lane] = lanes[width - 1];
#else
    out[row * width + lane] = prefix;
#endif
}
