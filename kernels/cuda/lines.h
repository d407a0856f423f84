// What the kernels for many lines share. The build also defines RESULT, the type of the results.
#include "block.h"

// Folds the elements from `begin` up to `end`, which are `step` apart, in order.
__device__ inline ACC fold_run(const T *in, u64 begin, u64 end, u64 step) {
    ACC total = IDENTITY;
    for (u64 at = begin; at < end; at += step) total = combine(total, term(in[at]));
    return total;
}

// Folds them with the whole block, in any order; thread 0 gets the result.
__device__ inline ACC fold_run_in_block(const T *in, u64 begin, u64 end, u64 step) {
    return fold_block(fold_run(in, begin + threadIdx.x * step, end, blockDim.x * step));
}
