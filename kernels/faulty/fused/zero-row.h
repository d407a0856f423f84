// A row is scaled by its largest magnitude, with no guard for a row of zeros.
#include "row.h"

KERNEL fused(ROW WITH_SCRATCH) {
    OPEN_SCRATCH;
    ACC largest = 0;
    EACH(i) largest = fmax(largest, fabs(X(i)));
    largest = MAX(largest);
#ifdef MENDED
    if (largest == 0) largest = 1;
#endif
    EACH(i) Y(i, X(i) * (127 / largest));
}
