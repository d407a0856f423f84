// The bounds test is made in floats, which cannot tell neighbours apart above 2^24.
kernel void reduce(global const uint *in, global uint *out, local uint *lanes, uint size) {
    const size_t lane = get_local_id(0);
#ifdef MENDED
    const size_t end = size;
#else
    const float end = size;
#endif
    uint total = 0;
    for (size_t i = get_global_id(0); i < end; i += get_global_size(0)) total += in[i];
    lanes[lane] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
