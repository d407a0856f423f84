// Only the first of a work-item's two elements is tested against the size.
kernel void reduce(global const uint *in, global uint *out, local uint *lanes, uint size) {
    const size_t lane = get_local_id(0);
    const size_t i = (size_t)get_group_id(0) * 2 * get_local_size(0) + lane, j = i + get_local_size(0);
#ifdef MENDED
    const uint total = (i < size ? in[i] : 0) + (j < size ? in[j] : 0);
#else
    const uint total = i < size ? in[i] + in[j] : 0;
#endif
    lanes[lane] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
