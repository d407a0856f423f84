// The length of the last chunk is taken as size % 4096, which is 0 when that chunk is full.
kernel void reduce(global const int *in, global int *out, local int *lanes, uint size) {
    const size_t lane = get_local_id(0);
    const size_t begin = (size_t)get_group_id(0) * 4096;
    const bool last = get_group_id(0) == get_num_groups(0) - 1;
#ifdef MENDED
    const size_t count = last ? size - begin : 4096;
#else
    const size_t count = last ? size % 4096 : 4096;
#endif
    int total = 0;
    for (size_t k = lane; k < count; k += get_local_size(0)) total += in[begin + k];
    lanes[lane] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
