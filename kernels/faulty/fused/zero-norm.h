// A norm divides by the largest magnitude, with no guard for a row of zeros.
#include "row.h"

KERNEL fused(ROW WITH_SCRATCH) {
    OPEN_SCRATCH;
    ACC largest = 0, sum = 0;
    EACH(i) largest = fmax(largest, fabs(X(i)));
    largest = MAX(largest);
#ifdef MENDED
    if (largest == 0) largest = 1;
#endif
    EACH(i) sum += (X(i) / largest) * (X(i) / largest);
    TOTAL(largest * sqrt(SUM(sum)));
}
