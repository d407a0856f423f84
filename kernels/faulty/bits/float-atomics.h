// The groups that share a row add their sums to its result as they finish.
#include "sum.h"

FUNCTION void add_to(GLOBAL float *cell, float value) {
#ifdef __OPENCL_VERSION__
    for (uint seen = 0, found;; seen = found) {
        found = atomic_cmpxchg((volatile global uint *)cell, seen, as_uint(as_float(seen) + value));
        if (found == seen) return;
    }
#else
    atomicAdd(cell, value);
#endif
}

KERNEL reduce(ROW WITH_SCRATCH) {
    OPEN_SCRATCH;
#ifdef MENDED
    const u64 parts = 1;
#else
    const u64 parts = 16;
#endif
    const u64 rows = GROUPS / 16, row = GROUP % rows, part = GROUP / rows;
    ACC sum = 0;
    for (u64 i = part * LANES + LANE; part < parts && i < size; i += parts * LANES) sum += in[row * size + i];
    sum = SUM(sum);
    if (LANE == 0 && part < parts) add_to(out + row, sum);
}
