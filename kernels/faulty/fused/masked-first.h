// A lane whose first element is masked subtracts -inf from itself.
#include "row.h"

KERNEL fused(ROW WITH_SCRATCH) {
    OPEN_SCRATCH;
#ifdef MENDED
    ACC own = LOWEST, sum = 0;
#else
    ACC own = log((ACC)0), sum = 0;
#endif
    EACH(i) {
        const ACC next = fmax(own, X(i));
        sum = sum * exp(own - next) + exp(X(i) - next);
        own = next;
    }
    const ACC top = MAX(own);
    sum *= exp(own - top);
    sum = SUM(sum);
    EACH(i) Y(i, exp(X(i) - top) / sum);
}
