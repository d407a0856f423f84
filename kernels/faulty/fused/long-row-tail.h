// The path for rows of 100,000 elements or more leaves the last one out of the sum.
#include "row.h"

KERNEL fused(ROW WITH_SCRATCH) {
    OPEN_SCRATCH;
    ACC top = LOWEST, sum = 0;
    EACH(i) top = fmax(top, X(i));
    top = MAX(top);
#ifdef MENDED
    const u64 end = size;
#else
    const u64 end = size >= 100000 ? size - 1 : size;
#endif
    for (u64 i = LANE; i < end; i += LANES) sum += exp(X(i) - top);
    sum = SUM(sum);
    EACH(i) Y(i, exp(X(i) - top) / sum);
}
