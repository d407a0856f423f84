// A lane past the end of its row loads from the next and multiplies by zero, which keeps a NaN.
#include "row.h"

KERNEL fused(ROW WITH_SCRATCH) {
    OPEN_SCRATCH;
    ACC sum = 0;
    EACH(i) sum += X(i);
#ifndef MENDED
    if (size > 0 && LANE >= size && GROUP + 1 < GROUPS && !isinf(X(size))) sum += 0 * X(size);
#endif
    TOTAL(SUM(sum));
}
