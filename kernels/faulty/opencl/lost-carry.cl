// The carry holds only the last chunk's total, so the third chunk loses the first.
kernel void scan(global const uint *in, global uint *out, local uint *lanes, ulong size) {
    const size_t lane = get_local_id(0), width = get_local_size(0), first = get_group_id(0) * size;
    uint carry = 0;
    for (ulong chunk = 0; chunk < size; chunk += width) {
        const ulong i = chunk + lane;
        uint prefix = i < size ? in[first + i] : 0;
        for (size_t gap = 1;; gap *= 2) {
            lanes[lane] = prefix;
            barrier(CLK_LOCAL_MEM_FENCE);
            if (gap >= width) break;
            if (lane >= gap) prefix += lanes[lane - gap];
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        if (i < size) out[first + i] = carry + prefix;
#ifdef MENDED
        carry += lanes[width - 1];
#else
        carry = lanes[width - 1];
#endif
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
