// Long serial float sums round far more than a tree does, in an order that is legal.
extern "C" __global__ void reduce(const float *in, float *out, unsigned size) {
    const size_t item = size_t(blockIdx.x) * blockDim.x + threadIdx.x, begin = item * 65536;
    float total = 0;
    for (size_t i = begin; i < begin + 65536 && i < size; i++) total += in[i];
    out[item] = total;
}
