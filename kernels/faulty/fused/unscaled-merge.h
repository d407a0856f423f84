// The lanes' sums are added as if they were all relative to the same maximum.
#include "row.h"

KERNEL fused(ROW WITH_SCRATCH) {
    OPEN_SCRATCH;
    ACC own = LOWEST, sum = 0;
    EACH(i) own = fmax(own, X(i));
    EACH(i) sum += exp(X(i) - own);
    const ACC top = MAX(own);
#ifdef MENDED
    sum *= exp(own - top);
#endif
    TOTAL(top + log(SUM(sum)));
}
