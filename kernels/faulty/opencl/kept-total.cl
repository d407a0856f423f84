// The total is not cleared when one of the 65535 groups goes on to its next row.
kernel void reduce(global const uint *in, global uint *out, local uint *lanes, ulong rows, ulong size) {
    const size_t lane = get_local_id(0);
    uint total = 0;
    for (ulong row = get_group_id(0); row < rows; row += get_num_groups(0)) {
#ifdef MENDED
        total = 0;
#endif
        for (ulong i = lane; i < size; i += get_local_size(0)) total += in[row * size + i];
        lanes[lane] = total;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (size_t width = get_local_size(0); width > 1; width = (width + 1) / 2) {
            const size_t other = lane + (width + 1) / 2;
            if (other < width) lanes[lane] += lanes[other];
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        if (lane == 0) out[row] = lanes[0];
    }
}
