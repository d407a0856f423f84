// The halving tree is right for the group sizes that it requires.
kernel void reduce(global const float *in, global float *out, local float *lanes, uint size) {
    const size_t lane = get_local_id(0), i = get_global_id(0);
    lanes[lane] = i < size ? in[i] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t gap = get_local_size(0) / 2; gap > 0; gap /= 2) {
        if (lane < gap) lanes[lane] += lanes[lane + gap];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
