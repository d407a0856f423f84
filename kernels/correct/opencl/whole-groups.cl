// There is no bounds test, because the size must be a multiple of the group size.
kernel void reduce(global const int *in, global int *out, local int *lanes) {
    const size_t lane = get_local_id(0), i = get_global_id(0);
    lanes[lane] = in[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
