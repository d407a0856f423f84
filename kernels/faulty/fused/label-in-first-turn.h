// A cross-entropy looks for its label only among each lane's first element.
#include "row.h"

KERNEL fused(ROW, GLOBAL const unsigned *labels WITH_SCRATCH) {
    OPEN_SCRATCH;
    ACC top = LOWEST, sum = 0;
    EACH(i) top = fmax(top, X(i));
    top = MAX(top);
    EACH(i) sum += exp(X(i) - top);
    ACC chosen = 0;
#ifdef MENDED
    EACH(i) if (i == labels[GROUP]) chosen = X(i);
#else
    if (LANE == labels[GROUP]) chosen = X(LANE);
#endif
    sum = SUM(sum);
    TOTAL(top + log(sum) - SUM(chosen));
}
