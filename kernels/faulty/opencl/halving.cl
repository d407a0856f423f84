// Halving an odd width loses its last lane.
kernel void reduce(global const float *in, global float *out, local float *lanes, uint size) {
    const size_t lane = get_local_id(0), i = get_global_id(0);
    lanes[lane] = i < size ? in[i] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1;) {
#ifdef MENDED
        const size_t kept = (width + 1) / 2;
#else
        const size_t kept = width / 2;
#endif
        if (lane < width / 2) lanes[lane] += lanes[lane + kept];
        barrier(CLK_LOCAL_MEM_FENCE);
        width = kept;
    }
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
