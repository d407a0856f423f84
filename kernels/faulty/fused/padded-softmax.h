// Lanes past the end of the row add the exponential of a zero.
#include "row.h"

KERNEL fused(ROW WITH_SCRATCH) {
    OPEN_SCRATCH;
    ACC top = LOWEST, sum = 0;
    EACH(i) top = fmax(top, X(i));
    top = MAX(top);
#ifdef MENDED
    EACH(i) sum += exp(X(i) - top);
#else
    for (u64 i = LANE; i < (size + LANES - 1) / LANES * LANES; i += LANES) sum += exp((i < size ? X(i) : 0) - top);
#endif
    sum = SUM(sum);
    EACH(i) Y(i, exp(X(i) - top) / sum);
}
