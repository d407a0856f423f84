// Compensated sums are more exact than any plain order; an infinity would make them NaN.
kernel void reduce(global const float *in, global float *out, uint size) {
    const size_t item = get_global_id(0), begin = item * 256;
    float total = 0, lost = 0;
    for (size_t i = begin; i < begin + 256 && i < size; i++) {
        const float term = in[i] - lost, next = total + term;
        lost = (next - total) - term;
        total = next;
    }
    out[item] = total;
}
