// Sequential addressing pairs distant lanes, which reorders the operands.

// Applies the map a, then b. A map x -> m*x + c has m in its high half.
uint compose(uint a, uint b) {
    return ((a >> 16) * (b >> 16) << 16) | (((a & 0xffff) * (b >> 16) + b) & 0xffff);
}

kernel void reduce(global const uint *in, global uint *out, local uint *lanes, uint size) {
    const size_t lane = get_local_id(0), i = get_global_id(0);
    const size_t width = get_local_size(0);
    lanes[lane] = i < size ? in[i] : 0x10000;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t count = width, gap = 1; count > 1; count = (count + 1) / 2, gap *= 2) {
#ifdef MENDED
        const size_t other = lane % (2 * gap) == 0 ? lane + gap : width, end = width;
#else
        const size_t other = lane + (count + 1) / 2, end = count;
#endif
        if (other < end) lanes[lane] = compose(lanes[lane], lanes[other]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
