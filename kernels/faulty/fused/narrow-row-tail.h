// The path for rows of more than 4096 elements leaves the last one out of the variance. The target states no `acc`.
#include "row.h"

KERNEL fused(ROW WITH_SCRATCH) {
    OPEN_SCRATCH;
    ACC mean = 0, squares = 0;
    EACH(i) mean += X(i);
    mean = SUM(mean) / size;
#ifdef MENDED
    const u64 end = size;
#else
    const u64 end = size > 4096 ? size - 1 : size;
#endif
    for (u64 i = LANE; i < end; i += LANES) squares += (X(i) - mean) * (X(i) - mean);
    const ACC rstd = 1 / sqrt(SUM(squares) / size + 1e-5f);
    EACH(i) Y(i, (X(i) - mean) * rstd);
}
