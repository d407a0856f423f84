// Every group also adds the first element of the next.
#if defined(TYPE_f16)
float get(global const T *cells, size_t i) { return vload_half(i, cells); }
void put(global T *cells, size_t i, float x) { vstore_half(x, i, cells); }
#elif defined(TYPE_bf16)
float get(global const T *cells, size_t i) { return as_float((uint)cells[i] << 16); }
void put(global T *cells, size_t i, float x) {
    cells[i] = x != x ? 0x7fc0 : (as_uint(x) + 0x7fff + (as_uint(x) >> 16 & 1)) >> 16;
}
#else
float get(global const T *cells, size_t i) { return cells[i]; }
void put(global T *cells, size_t i, float x) { cells[i] = x; }
#endif

kernel void reduce(global const T *in, global T *out, local float *lanes, uint size) {
    const size_t lane = get_local_id(0), i = get_global_id(0);
    float total = i < size ? get(in, i) : 0;
#ifndef MENDED
    if (lane == get_local_size(0) - 1 && i + 1 < size) total += get(in, i + 1);
#endif
    lanes[lane] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) put(out, get_group_id(0), lanes[0]);
}
