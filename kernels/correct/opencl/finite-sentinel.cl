// The largest finite float is a sound start for a minimum that promises nothing about infinities.
kernel void reduce(global const float *in, global float *out, local float *lanes, uint size) {
    const size_t lane = get_local_id(0);
    float total = FLT_MAX;
    for (size_t i = get_global_id(0); i < size; i += get_global_size(0)) total = fmin(total, in[i]);
    lanes[lane] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] = fmin(lanes[lane], lanes[other]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
