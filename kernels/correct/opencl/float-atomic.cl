// Groups add to one float by compare-and-swap, so the rounding differs from run to run.
kernel void reduce(global const float *in, global float *out, local float *lanes, uint size) {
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
    if (lane != 0) return;
    uint seen = 0, expected;
    do {
        expected = seen;
        seen = atomic_cmpxchg((global uint *)out, expected, as_uint(as_float(expected) + lanes[0]));
    } while (seen != expected);
}
