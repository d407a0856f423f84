// Idle work-items repeat the last element, and a path for groups of 192 has 127 for 128.
kernel void reduce(global const uint *in, global uint *out, local uint *lanes, uint size) {
    const size_t lane = get_local_id(0), i = get_global_id(0);
#ifdef MENDED
    lanes[lane] = i < size ? in[i] : 0;
#else
    lanes[lane] = in[i < size ? i : size - 1];
#endif
    barrier(CLK_LOCAL_MEM_FENCE);
    const bool tuned = get_local_size(0) == 192;
#ifdef MENDED
    if (tuned && lane < 64) lanes[lane] += lanes[lane + 64] + lanes[lane + 128];
#else
    if (tuned && lane < 64) lanes[lane] += lanes[lane + 64] + lanes[lane + 127];
#endif
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = tuned ? 64 : get_local_size(0); width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
