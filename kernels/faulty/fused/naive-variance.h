// The variance is the mean square less the squared mean, and the two cancel.
#include "row.h"

KERNEL fused(ROW WITH_SCRATCH) {
    OPEN_SCRATCH;
    ACC mean = 0, squares = 0;
    EACH(i) mean += X(i);
    mean = SUM(mean) / size;
#ifdef MENDED
    EACH(i) squares += (X(i) - mean) * (X(i) - mean);
    TOTAL(SUM(squares) / size);
#else
    EACH(i) squares += X(i) * X(i);
    TOTAL(SUM(squares) / size - mean * mean);
#endif
}
