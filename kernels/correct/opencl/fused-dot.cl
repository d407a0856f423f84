// A fused multiply-add rounds once where a product and a sum round twice.
kernel void reduce(global const float *x, global const float *y, global float *out,
                   local float *lanes, uint size) {
    const size_t lane = get_local_id(0);
    float total = 0;
    for (size_t i = get_global_id(0); i < size; i += get_global_size(0)) total = fma(x[i], y[i], total);
    lanes[lane] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
