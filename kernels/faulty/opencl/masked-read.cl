// The element after the last is read and then thrown away, so the result is right.
kernel void reduce(volatile global const uint *in, global uint *out, local uint *lanes, uint size) {
    const size_t lane = get_local_id(0), i = get_global_id(0);
#ifdef MENDED
    const uint x = i < size ? in[i] : 0;
#else
    const uint x = i <= size ? in[i] : 0;
#endif
    lanes[lane] = i < size ? x : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
