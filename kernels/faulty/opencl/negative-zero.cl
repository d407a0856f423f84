// An atomic maximum on the bits of a float takes -0.0 for positive, where it is the lowest int.
kernel void reduce(global const float *in, global float *out, local float *lanes, uint size) {
    const size_t lane = get_local_id(0), i = get_global_id(0);
    lanes[lane] = i < size ? in[i] : -INFINITY;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] = fmax(lanes[lane], lanes[other]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane != 0) return;
#ifdef MENDED
    const bool positive = as_int(lanes[0]) >= 0;
#else
    const bool positive = lanes[0] >= 0;
#endif
    if (positive) atomic_max((global int *)out, as_int(lanes[0]));
    else atomic_min((global uint *)out, as_uint(lanes[0]));
}
