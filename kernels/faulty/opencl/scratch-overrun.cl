// Idle work-items store their square too, past the end of the scratch buffer.
kernel void reduce(global const uint *in, global uint *out, global uint *squares,
                   local uint *lanes, uint size) {
    const size_t lane = get_local_id(0), i = get_global_id(0);
    lanes[lane] = i < size ? in[i] * in[i] : 0;
#ifdef MENDED
    if (i < size) squares[i] = lanes[lane];
#else
    squares[i] = lanes[lane];
#endif
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
