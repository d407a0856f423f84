#include "fold.h"

// Folds one value per thread; thread 0 gets the result. An odd width keeps its middle lane.
__device__ inline ACC fold_block(ACC value) {
    extern __shared__ ACC lanes[];
    const unsigned lane = threadIdx.x;
    lanes[lane] = value;
    __syncthreads();
    for (unsigned width = blockDim.x; width > 1; width = (width + 1) / 2) {
        const unsigned other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] = value = combine(value, lanes[other]);
        __syncthreads();
    }
    return value;
}
