// Idle work-items hold 0, which beats negative elements, and the tree stops short of lane 1024.
kernel void reduce(global const float *in, global float *out, local float *lanes, uint size) {
    const size_t lane = get_local_id(0), i = get_global_id(0);
#ifdef MENDED
    lanes[lane] = i < size ? in[i] : -INFINITY;
#else
    lanes[lane] = i < size ? in[i] : 0;
#endif
    const size_t width = get_local_size(0);
    size_t gap = 512;
#ifdef MENDED
    while (2 * gap < width) gap *= 2;
#endif
    barrier(CLK_LOCAL_MEM_FENCE);
    for (; gap > 0; gap /= 2) {
        if (lane < gap && lane + gap < width) lanes[lane] = fmax(lanes[lane], lanes[lane + gap]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
