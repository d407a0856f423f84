#include "lines.h"

extern "C" __global__ void segments(const T *in, const u64 *offsets, ACC *out, u64 rows) {
    for (u64 row = blockIdx.x; row < rows; row += gridDim.x) {
        const ACC total = fold_run_in_block(in, offsets[row], offsets[row + 1], 1);
        if (threadIdx.x == 0) out[row] = combine(out[row], total);
    }
}
