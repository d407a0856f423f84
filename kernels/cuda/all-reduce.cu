#include "lines.h"

extern "C" __global__ void all_reduce(const T *in, RESULT *out, u64 rows, u64 size) {
    __shared__ ACC total;
    for (u64 row = blockIdx.x; row < rows; row += gridDim.x) {
        // The barriers in here also keep `total` until every thread has read the last row's.
        const ACC value = fold_run_in_block(in, row * size, (row + 1) * size, 1);
        if (threadIdx.x == 0) total = value;
        __syncthreads();
        out[row * blockDim.x + threadIdx.x] = RESULT(total);
    }
}
