// Unsigned elements are compared as ints, so those from 2^31 up lose.
kernel void reduce(global const uint *in, global uint *out, local uint *lanes, uint size) {
    const size_t lane = get_local_id(0);
#ifdef MENDED
    uint total = 0;
    for (size_t i = get_global_id(0); i < size; i += get_global_size(0)) total = max(total, in[i]);
#else
    int total = 0;
    for (size_t i = get_global_id(0); i < size; i += get_global_size(0)) total = max(total, (int)in[i]);
#endif
    lanes[lane] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] = max(lanes[lane], lanes[other]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
