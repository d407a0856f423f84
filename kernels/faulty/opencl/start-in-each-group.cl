// Every group adds the starting value to its partial result.
kernel void reduce(global const uint *in, global uint *out, local uint *lanes, ulong size, uint start) {
    const size_t lane = get_local_id(0), i = get_global_id(0);
    const uint total = i < size ? in[i] : 0;
    lanes[lane] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
#ifdef MENDED
    if (get_group_id(0) > 0) start = 0;
#endif
    if (lane == 0) out[get_group_id(0)] = start + lanes[0];
}
