// The elements after the last whole float4 are never read.
kernel void reduce(global const float *in, global float *out, local float *lanes, uint size) {
    const size_t lane = get_local_id(0), i = get_global_id(0);
    float total = 0;
    if (i < size / 4) {
        const float4 v = vload4(i, in);
        total = v.x + v.y + v.z + v.w;
    }
#ifdef MENDED
    if (i == 0)
        for (size_t k = size - size % 4; k < size; k++) total += in[k];
#endif
    lanes[lane] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
