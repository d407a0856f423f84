// The number of 32-lane rows is rounded down, which loses a partial last row.
kernel void reduce(global const int *in, global int *out, local int *lanes, uint size) {
    const size_t lane = get_local_id(0), i = get_global_id(0);
    lanes[lane] = i < size ? in[i] : 0;
    const size_t width = get_local_size(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane % 32 == 0)
        for (size_t k = lane + 1; k < lane + 32 && k < width; k++) lanes[lane] += lanes[k];
    barrier(CLK_LOCAL_MEM_FENCE);
#ifdef MENDED
    const size_t rows = (width + 31) / 32;
#else
    const size_t rows = width / 32;
#endif
    if (lane == 0)
        for (size_t row = 1; row < rows; row++) lanes[0] += lanes[32 * row];
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
