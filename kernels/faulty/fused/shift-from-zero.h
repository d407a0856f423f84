// The maximum starts at 0, so a row far below that underflows.
#include "row.h"

KERNEL fused(ROW WITH_SCRATCH) {
    OPEN_SCRATCH;
#ifdef MENDED
    ACC top = LOWEST, sum = 0;
#else
    ACC top = 0, sum = 0;
#endif
    EACH(i) top = fmax(top, X(i));
    top = MAX(top);
    EACH(i) sum += exp(X(i) - top);
    TOTAL(top + log(SUM(sum)));
}
