// Idle work-items leave their cell of the scratch buffer as they found it.
kernel void reduce(global const uint *in, global uint *out, global uint *scratch, uint size) {
    const size_t lane = get_local_id(0), i = get_global_id(0);
#ifdef MENDED
    scratch[i] = i < size ? in[i] : 0;
#else
    if (i < size) scratch[i] = in[i];
#endif
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (lane == 0) {
        uint total = 0;
        for (size_t k = 0; k < get_local_size(0); k++) total += scratch[i + k];
        out[get_group_id(0)] = total;
    }
}
