// A second kernel of one work-item adds up the results of the first.
kernel void partial_sums(global const float *in, global float *out, local float *lanes, uint size) {
    const size_t lane = get_local_id(0);
    float total = 0;
    for (size_t i = get_global_id(0); i < size; i += get_global_size(0)) total += in[i];
    lanes[lane] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}

kernel void reduce(global const float *partials, global float *out, uint size) {
    float total = 0;
    for (uint k = 0; k < size; k++) total += partials[k];
    *out = total;
}
