// The groups take the rows from last to first, but store from first to last.
kernel void reduce(global const uint *in, global uint *out, local uint *lanes, ulong rows, ulong size) {
    const size_t lane = get_local_id(0), row = rows - 1 - get_group_id(0);
    uint total = 0;
    for (ulong i = lane; i < size; i += get_local_size(0)) total += in[row * size + i];
    lanes[lane] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
#ifdef MENDED
    if (lane == 0) out[row] = lanes[0];
#else
    if (lane == 0) out[get_group_id(0)] = lanes[0];
#endif
}
