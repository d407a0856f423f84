#include "lines.h"

extern "C" __global__ void first_stage(const T *in, ACC *partials, u64 rows, u64 size, u64 parts) {
    const u64 run = (size + parts - 1) / parts;
    for (u64 task = blockIdx.x; task < rows * parts; task += gridDim.x) {
        const u64 first = task / parts * size, begin = task % parts * run;
        const ACC total = fold_run_in_block(in, first + begin, first + min(begin + run, size), 1);
        if (threadIdx.x == 0) partials[task] = total;
    }
}

extern "C" __global__ void second_stage(const ACC *partials, RESULT *out, u64 rows, u64 parts) {
    for (u64 row = thread_index(); row < rows; row += thread_count()) {
        ACC total = IDENTITY;
        for (u64 part = 0; part < parts; part++) total = combine(total, partials[row * parts + part]);
        out[row] = RESULT(total);
    }
}
