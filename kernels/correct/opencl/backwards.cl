// The elements are added from the last to the first.
kernel void reduce(global const float *in, global float *out, uint size) {
    const size_t item = get_global_id(0), begin = item * 1000;
    float total = 0;
    for (size_t i = min(begin + 1000, (size_t)size); i-- > begin;) total += in[i];
    out[item] = total;
}
