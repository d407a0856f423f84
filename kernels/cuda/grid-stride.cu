#include "block.h"

extern "C" __global__ void grid_stride(const T *in, ACC *out, u64 size) {
    ACC total = IDENTITY;
    for (u64 i = thread_index(); i < size; i += thread_count()) total = combine(total, term(in[i]));
    total = fold_block(total);
    if (threadIdx.x == 0) out[blockIdx.x] = total;
}
