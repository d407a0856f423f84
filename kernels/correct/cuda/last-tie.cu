// The last of equal maxima wins, as the target promises.
extern "C" __global__ void argmax(const float *in, long long *index, unsigned size) {
    const size_t item = size_t(blockIdx.x) * blockDim.x + threadIdx.x, begin = item * 64;
    size_t best = begin;
    for (size_t i = begin + 1; i < begin + 64 && i < size; i++)
        if (in[i] >= in[best]) best = i;
    index[item] = begin < size ? (long long)best : -1;
}
