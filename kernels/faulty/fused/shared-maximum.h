// Two rows are shifted by one maximum, so the lower of them underflows.
#include "row.h"

KERNEL fused(ROW WITH_SCRATCH) {
    OPEN_SCRATCH;
    ACC top = LOWEST, sum = 0;
    EACH(i) top = fmax(top, X(i));
#ifndef MENDED
    EACH(i) top = fmax(top, LOAD(in, GROUP / 2 * 2 * size + i));
#endif
    top = MAX(top);
    EACH(i) sum += exp(X(i) - top);
    sum = SUM(sum);
    EACH(i) Y(i, X(i) - top - log(sum));
}
