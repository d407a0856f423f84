// The last six steps have no barrier, as if 32 work-items ran in lockstep.
kernel void reduce(global const int *in, global int *out, local int *lanes, uint size) {
    const size_t lane = get_local_id(0), i = get_global_id(0);
    lanes[lane] = i < size ? in[i] : 0;
    const size_t width = get_local_size(0);
    size_t gap = 1;
    while (2 * gap < width) gap *= 2;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (; gap > 32; gap /= 2) {
        if (lane < gap && lane + gap < width) lanes[lane] += lanes[lane + gap];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    volatile local int *warp = lanes;
    for (; gap > 0; gap /= 2) {
        if (lane < gap && lane + gap < width) warp[lane] += warp[lane + gap];
#ifdef MENDED
        barrier(CLK_LOCAL_MEM_FENCE);
#endif
    }
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
