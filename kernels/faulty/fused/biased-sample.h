// A sample variance is divided by the length, not by one less.
#include "row.h"

KERNEL fused(ROW WITH_SCRATCH) {
    OPEN_SCRATCH;
    ACC mean = 0, squares = 0;
    EACH(i) mean += X(i);
    mean = SUM(mean) / size;
    EACH(i) squares += (X(i) - mean) * (X(i) - mean);
#ifdef MENDED
    TOTAL(SUM(squares) / ((ACC)size - 1));
#else
    TOTAL(SUM(squares) / size);
#endif
}
