// The offset is turned into whole float4s, which moves the loads unless it is a multiple of 4.
kernel void reduce(global const float *buffer, global float *out, local float *lanes, uint size,
                   uint offset) {
    global const float *in = buffer + offset;
    const size_t lane = get_local_id(0), i = get_global_id(0);
    float total = 0;
    if (i < size / 4) {
#ifdef MENDED
        const float4 v = vload4(i, in);
#else
        const float4 v = ((global const float4 *)buffer)[offset / 4 + i];
#endif
        total = v.x + v.y + v.z + v.w;
    }
    if (i == 0)
        for (size_t k = size - size % 4; k < size; k++) total += in[k];
    lanes[lane] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
