// The last work-item adds up the lanes with no barrier, which works wherever work-items run in
// turn.
kernel void reduce(global const uint *in, global uint *out, local uint *lanes, uint size) {
    const size_t lane = get_local_id(0), i = get_global_id(0);
    lanes[lane] = i < size ? in[i] : 0;
#ifdef MENDED
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    if (lane == get_local_size(0) - 1) {
        uint total = 0;
        for (size_t k = 0; k < get_local_size(0); k++) total += lanes[k];
        out[get_group_id(0)] = total;
    }
}
