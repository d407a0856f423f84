// Long serial float sums round far more than a tree does, in an order that is legal.
kernel void reduce(global const float *in, global float *out, uint size) {
    const size_t item = get_global_id(0), begin = item * 65536;
    float total = 0;
    for (size_t i = begin; i < begin + 65536 && i < size; i++) total += in[i];
    out[item] = total;
}
