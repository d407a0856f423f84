// Padded elements of 16 bytes are read as if they took 12.
kernel void reduce(global const float *x, global const float *y, global float *out,
                   local float *lanes, uint size) {
    const size_t lane = get_local_id(0), i = get_global_id(0);
    float total = 0;
    if (i < size) {
#ifdef MENDED
        const float3 a = ((global const float3 *)x)[i], b = ((global const float3 *)y)[i];
#else
        const float3 a = vload3(i, x), b = vload3(i, y);
#endif
        total = a.x * b.x + a.y * b.y + a.z * b.z;
    }
    lanes[lane] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
