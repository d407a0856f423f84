// The last step of the tree stores the result, and a group of one takes no step.
kernel void reduce(global const int *in, global int *out, local int *lanes, uint size) {
    const size_t lane = get_local_id(0), i = get_global_id(0);
    lanes[lane] = i < size ? in[i] : 0;
#ifdef MENDED
    if (get_local_size(0) == 1) out[get_group_id(0)] = lanes[0];
#endif
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        if (width == 2 && lane == 0) out[get_group_id(0)] = lanes[0];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
