// Every addition is rounded to the result's f16, though the sum is promised in f32.
float add(float a, float b) {
#ifdef MENDED
    return a + b;
#else
    ushort bits;
    vstore_half_rte(a + b, 0, (half *)&bits);
    return vload_half(0, (half *)&bits);
#endif
}

kernel void reduce(global const half *in, global half *out, local float *lanes, ulong size) {
    const size_t lane = get_local_id(0), row = get_group_id(0);
    float total = 0;
    for (ulong i = lane; i < size; i += get_local_size(0))
        total = add(total, vload_half(row * size + i, in));
    lanes[lane] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] = add(lanes[lane], lanes[other]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) vstore_half_rte(lanes[0], row, out);
}
