// The layout comes in a struct with padding between its fields and after them.
typedef struct {
    uchar channels;
    ulong pitch;
    float scale;
    uint lengths[2];
} Layout;

kernel void reduce(global const float *in, global float *out, Layout layout) {
    const size_t row = get_global_id(0);
    if (row >= layout.lengths[0]) return;
    float total = 0;
    for (size_t i = 0; i < layout.lengths[1]; i++) total += in[row * layout.pitch + i * layout.channels];
    out[row] = total * layout.scale;
}
