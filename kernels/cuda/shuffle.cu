#include "fold.h"

// Folds the threads that this warp really has; its first lane gets the result.
__device__ ACC fold_warp(ACC value) {
    const unsigned lane = threadIdx.x % 32, width = min(32u, blockDim.x - (threadIdx.x - lane));
    const unsigned mask = 0xffffffffu >> (32 - width);
    for (unsigned gap = 1; gap < width; gap *= 2) {
        const bool paired = lane + gap < width;
        const ACC other = __shfl_sync(mask, value, paired ? lane + gap : lane);
        if (paired) value = combine(value, other);
    }
    return value;
}

extern "C" __global__ void shuffle(const T *in, ACC *out, u64 size) {
    __shared__ ACC warps[32];
    const u64 i = thread_index();
    ACC total = fold_warp(i < size ? term(in[i]) : ACC(IDENTITY));
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = total;
    __syncthreads();
    if (threadIdx.x < 32) {
        total = fold_warp(threadIdx.x * 32 < blockDim.x ? warps[threadIdx.x] : ACC(IDENTITY));
        if (threadIdx.x == 0) out[blockIdx.x] = total;
    }
}
