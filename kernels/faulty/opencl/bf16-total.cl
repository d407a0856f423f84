// Every addition is rounded to the result's bf16, though the sum is promised in f32.
float widen(ushort bits) { return as_float((uint)bits << 16); }

ushort narrow(float value) {
    const uint bits = as_uint(value);
    return isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

float add(float a, float b) {
#ifdef MENDED
    return a + b;
#else
    return widen(narrow(a + b));
#endif
}

kernel void reduce(global const ushort *in, global ushort *out, local float *lanes, ulong size) {
    const size_t lane = get_local_id(0), row = get_group_id(0);
    float total = 0;
    for (ulong i = lane; i < size; i += get_local_size(0))
        total = add(total, widen(in[row * size + i]));
    lanes[lane] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] = add(lanes[lane], lanes[other]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) out[row] = narrow(lanes[0]);
}
