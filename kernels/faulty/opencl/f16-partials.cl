// Both kernels accumulate in f32, but the first hands its results over as f16.
kernel void partial_sums(global const half *in, global float *partials, local float *lanes, ulong size,
                         ulong parts) {
    const size_t lane = get_local_id(0), task = get_group_id(0);
    const size_t row = task / parts, i = task % parts * get_local_size(0) + lane;
    const float total = i < size ? vload_half(row * size + i, in) : 0;
    lanes[lane] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
#ifdef MENDED
    if (lane == 0) partials[task] = lanes[0];
#else
    if (lane == 0) vstore_half_rte(lanes[0], task, (global half *)partials);
#endif
}

kernel void reduce(global const float *partials, global half *out, ulong rows, ulong parts) {
    const size_t row = get_global_id(0);
    if (row >= rows) return;
    float total = 0;
    for (ulong at = row * parts; at < (row + 1) * parts; at++) {
#ifdef MENDED
        total += partials[at];
#else
        total += vload_half(at, (global const half *)partials);
#endif
    }
    vstore_half_rte(total, row, out);
}
