// Each work-item adds its doubles in a float.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

kernel void reduce(global const double *in, global double *out, local double *lanes, uint size) {
    const size_t lane = get_local_id(0);
#ifdef MENDED
    double total = 0;
#else
    float total = 0;
#endif
    for (size_t i = get_global_id(0); i < size; i += get_global_size(0)) total += in[i];
    lanes[lane] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
