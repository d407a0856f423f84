// The maximum is not subtracted.
#include "row.h"

KERNEL fused(ROW WITH_SCRATCH) {
    OPEN_SCRATCH;
#ifdef MENDED
    ACC top = LOWEST, sum = 0;
    EACH(i) top = fmax(top, X(i));
    top = MAX(top);
#else
    ACC top = 0, sum = 0;
#endif
    EACH(i) sum += exp(X(i) - top);
    sum = SUM(sum);
    EACH(i) Y(i, exp(X(i) - top) / sum);
}
