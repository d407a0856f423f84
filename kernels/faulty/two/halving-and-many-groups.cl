// Halving an odd width loses its last lane, and the group's number wraps at 65536.
kernel void reduce(global const uint *in, global uint *out, local uint *lanes, uint size) {
    const size_t lane = get_local_id(0), i = get_global_id(0);
    lanes[lane] = i < size ? in[i] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1;) {
#ifdef MENDED
        const size_t kept = (width + 1) / 2;
#else
        const size_t kept = width / 2;
#endif
        if (lane < width / 2) lanes[lane] += lanes[lane + kept];
        barrier(CLK_LOCAL_MEM_FENCE);
        width = kept;
    }
#ifdef MENDED
    const size_t slot = get_group_id(0);
#else
    const ushort slot = get_group_id(0);
#endif
    if (lane == 0) out[slot] = lanes[0];
}
