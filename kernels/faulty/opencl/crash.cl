// The place at which reading starts underflows for fewer than 8 elements, giving a wild address.
kernel void reduce(global const uint *in, global uint *out, local uint *lanes, ulong size) {
    const size_t lane = get_local_id(0), i = get_global_id(0);
#ifdef MENDED
    const ulong start = size / 8;
#else
    const ulong start = (size - 8) / 8;
#endif
    const ulong at = start + i < size ? start + i : start + i - size;
    lanes[lane] = i < size ? in[at] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
