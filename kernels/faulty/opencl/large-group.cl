// The tree starts at a gap of 512, as if no group had more than 1024 work-items.
kernel void reduce(global const uint *in, global uint *out, local uint *lanes, uint size) {
    const size_t lane = get_local_id(0), i = get_global_id(0);
    lanes[lane] = i < size ? in[i] : 0;
    const size_t width = get_local_size(0);
    size_t gap = 512;
#ifdef MENDED
    while (2 * gap < width) gap *= 2;
#endif
    barrier(CLK_LOCAL_MEM_FENCE);
    for (; gap > 0; gap /= 2) {
        if (lane < gap && lane + gap < width) lanes[lane] += lanes[lane + gap];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
