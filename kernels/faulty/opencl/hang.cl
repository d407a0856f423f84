// An odd width is rounded up too far, so a tree that reaches a width of 3 stays there for ever.
kernel void reduce(global const uint *in, global uint *out, local uint *lanes, uint size) {
    const size_t lane = get_local_id(0), i = get_global_id(0);
    lanes[lane] = i < size ? in[i] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1;) {
#ifdef MENDED
        const size_t kept = width / 2 + width % 2;
#else
        const size_t kept = width / 2 + width % 2 * 2;
#endif
        if (lane + kept < width) lanes[lane] += lanes[lane + kept];
        barrier(CLK_LOCAL_MEM_FENCE);
        width = kept;
    }
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
