#include "block.h"

extern "C" __global__ void rows_dot(const T *x, const T *y, ACC *out, const u64 *layout) {
    const u64 rows = layout[0], size = layout[1], x_pitch = layout[2], y_pitch = layout[3];
    for (u64 row = blockIdx.x; row < rows; row += gridDim.x) {
        ACC total = 0;
        for (u64 i = threadIdx.x; i < size; i += blockDim.x)
            total += times(widen(x[row * x_pitch + i]), widen(y[row * y_pitch + i]));
        total = fold_block(total);
        if (threadIdx.x == 0) out[row] = total;
    }
}
