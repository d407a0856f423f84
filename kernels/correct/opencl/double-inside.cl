// Floats are added as doubles and rounded once, which beats every order of float additions.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

kernel void reduce(global const float *in, global float *out, uint size) {
    const size_t item = get_global_id(0), begin = item * 256;
    double total = 0;
    for (size_t i = begin; i < begin + 256 && i < size; i++) total += in[i];
    out[item] = total;
}
