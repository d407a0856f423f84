// Include fold.h first.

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
