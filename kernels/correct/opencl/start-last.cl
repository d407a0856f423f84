// The starting value is added to the last of a row's two partial results, after its elements.
kernel void reduce(global const float *in, global float *out, ulong rows, ulong size, float start) {
    const size_t row = get_global_id(0);
    if (row >= rows) return;
    float totals[2] = {0, 0};
    for (ulong i = 0; i < size; i++) totals[i % 2] += in[row * size + i];
    out[2 * row] = totals[0], out[2 * row + 1] = totals[1] + start;
}
