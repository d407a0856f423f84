#include "fold.h"

extern "C" __global__ void multi_pass(const T *in, ACC *out, u64 size) {
    extern __shared__ ACC lanes[];
    const unsigned lane = threadIdx.x;
    const u64 i = 2 * thread_index();
    ACC total = i < size ? term(in[i]) : ACC(IDENTITY);
    if (i + 1 < size) total = combine(total, term(in[i + 1]));
    lanes[lane] = total;
    __syncthreads();
    for (unsigned gap = 1; gap < blockDim.x; gap *= 2) {
        const unsigned left = 2 * gap * lane;
        if (left + gap < blockDim.x) lanes[left] = combine(lanes[left], lanes[left + gap]);
        __syncthreads();
    }
    if (lane == 0) out[blockIdx.x] = lanes[0];
}
