// A masked element enters the sum as a zero.
#include "row.h"

KERNEL fused(ROW WITH_SCRATCH) {
    OPEN_SCRATCH;
    ACC top = LOWEST, sum = 0;
    EACH(i) top = fmax(top, X(i));
    top = MAX(top);
#ifdef MENDED
    EACH(i) sum += exp(X(i) - top);
#else
    EACH(i) sum += exp((isinf(X(i)) ? 0 : X(i)) - top);
#endif
    sum = SUM(sum);
    EACH(i) Y(i, exp(X(i) - top) / sum);
}
