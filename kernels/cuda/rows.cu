#include "lines.h"
#include "warp.h"

// A thread for each of a row's `parts`.
extern "C" __global__ void by_thread(const T *in, RESULT *out, u64 rows, u64 size, u64 pitch, u64 parts) {
    const u64 run = (size + parts - 1) / parts;
    for (u64 task = thread_index(); task < rows * parts; task += thread_count()) {
        const u64 first = task / parts * pitch, begin = task % parts * run;
        out[task] = RESULT(fold_run(in, first + begin, first + min(begin + run, size), 1));
    }
}

// A warp for each row. A block's last warp may be partial.
extern "C" __global__ void by_warp(const T *in, RESULT *out, u64 rows, u64 size) {
    const unsigned lane = threadIdx.x % 32, width = min(32u, blockDim.x - (threadIdx.x - lane));
    const u64 warps = (blockDim.x + 31) / 32;
    for (u64 row = blockIdx.x * warps + threadIdx.x / 32; row < rows; row += gridDim.x * warps) {
        const ACC total = fold_warp(fold_run(in, row * size + lane, (row + 1) * size, width));
        if (lane == 0) out[row] = RESULT(total);
    }
}

// A block for each row.
extern "C" __global__ void by_block(const T *in, RESULT *out, u64 rows, u64 size, u64 pitch, u64 step,
                                    ACC start) {
    for (u64 row = blockIdx.x; row < rows; row += gridDim.x) {
        const ACC total = fold_run_in_block(in, row * pitch, row * pitch + size * step, step);
        if (threadIdx.x == 0) out[row] = RESULT(combine(start, total));
    }
}
