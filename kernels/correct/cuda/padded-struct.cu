// The layout comes in a struct with padding between its fields and after them.
typedef struct {
    unsigned char channels;
    size_t pitch;
    float scale;
    unsigned lengths[2];
} Layout;

extern "C" __global__ void reduce(const float *in, float *out, Layout layout) {
    const size_t row = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (row >= layout.lengths[0]) return;
    float total = 0;
    for (size_t i = 0; i < layout.lengths[1]; i++) total += in[row * layout.pitch + i * layout.channels];
    out[row] = total * layout.scale;
}
