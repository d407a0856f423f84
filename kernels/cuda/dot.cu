#include "block.h"

extern "C" __global__ void dot_product(const T *x, const T *y, ACC *out, u64 size) {
    ACC total = 0;
    for (u64 i = thread_index(); i < size; i += thread_count()) total += times(widen(x[i]), widen(y[i]));
    total = fold_block(total);
    if (threadIdx.x == 0) out[blockIdx.x] = total;
}
