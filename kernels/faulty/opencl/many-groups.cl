// The group's number is kept in 16 bits, so groups from 65536 on store in the wrong place.
kernel void reduce(global const uint *in, global uint *out, local uint *lanes, uint size) {
    const size_t lane = get_local_id(0), i = get_global_id(0);
    lanes[lane] = i < size ? in[i] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
#ifdef MENDED
    const size_t slot = get_group_id(0);
#else
    const ushort slot = get_group_id(0);
#endif
    if (lane == 0) out[slot] = lanes[0];
}
