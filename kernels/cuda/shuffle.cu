#include "fold.h"
#include "warp.h"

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
