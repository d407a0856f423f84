// The bounds test has <= for <, and fmax hides a NaN found there.
kernel void reduce(global const float *in, global float *out, local float *lanes, uint size) {
    const size_t lane = get_local_id(0), i = get_global_id(0);
#ifdef MENDED
    lanes[lane] = i < size ? in[i] : -INFINITY;
#else
    lanes[lane] = i <= size ? in[i] : -INFINITY;
#endif
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] = fmax(lanes[lane], lanes[other]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
