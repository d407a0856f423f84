// Compensated sums are more exact than any plain order; an infinity would make them NaN.
extern "C" __global__ void reduce(const float *in, float *out, unsigned size) {
    const size_t item = size_t(blockIdx.x) * blockDim.x + threadIdx.x, begin = item * 256;
    float total = 0, lost = 0;
    for (size_t i = begin; i < begin + 256 && i < size; i++) {
        const float term = in[i] - lost, next = total + term;
        lost = (next - total) - term;
        total = next;
    }
    out[item] = total;
}
