// The right operand is applied before the left.

// Applies the map a, then b. A map x -> m*x + c has m in its high half.
uint compose(uint a, uint b) {
    return ((a >> 16) * (b >> 16) << 16) | (((a & 0xffff) * (b >> 16) + b) & 0xffff);
}

kernel void reduce(global const uint *in, global uint *out, local uint *lanes, uint size) {
    const size_t lane = get_local_id(0), i = get_global_id(0);
    const size_t width = get_local_size(0);
    lanes[lane] = i < size ? in[i] : 0x10000;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t gap = 1; gap < width; gap *= 2) {
        if (lane % (2 * gap) == 0 && lane + gap < width)
#ifdef MENDED
            lanes[lane] = compose(lanes[lane], lanes[lane + gap]);
#else
            lanes[lane] = compose(lanes[lane + gap], lanes[lane]);
#endif
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
