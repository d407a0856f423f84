// A row's offset passes through an int, which turns negative at 2^31.
kernel void reduce(global const uchar *in, global uint *out, local uint *lanes, ulong size) {
    const size_t lane = get_local_id(0), row = get_group_id(0);
#ifdef MENDED
    const ulong first = row * size;
#else
    const int first = row * size;
#endif
    global const uchar *cells = in + first;
    const ulong run = (size + get_local_size(0) - 1) / get_local_size(0);
    uint total = 0;
    for (ulong i = lane * run; i < min(lane * run + run, size); i++) total += cells[i];
    lanes[lane] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) out[row] = lanes[0];
}
