// The sum that the speed benchmark times. An odd width keeps its middle lane for the next step.
kernel void tree(global const T *in, global T *out, local T *sums, uint size) {
    const uint lane = get_local_id(0);
    sums[lane] = get_global_id(0) < size ? in[get_global_id(0)] : 0;
    for (uint live = get_local_size(0); live > 1; live -= live / 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < live / 2) sums[lane] += sums[lane + live - live / 2];
    }
    if (lane == 0) out[get_group_id(0)] = sums[0];
}
