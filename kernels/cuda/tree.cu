#include "block.h"

extern "C" __global__ void tree(const T *in, ACC *out, u64 size) {
    const u64 i = thread_index();
    ACC total = i < size ? term(in[i]) : ACC(IDENTITY);
    total = fold_block(total);
    if (threadIdx.x == 0) out[blockIdx.x] = total;
}
