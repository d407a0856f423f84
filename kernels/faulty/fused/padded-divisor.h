// The sum is divided by the length rounded up to whole groups.
#include "row.h"

KERNEL fused(ROW WITH_SCRATCH) {
    OPEN_SCRATCH;
    ACC sum = 0;
    EACH(i) sum += X(i);
#ifdef MENDED
    TOTAL(SUM(sum) / size);
#else
    TOTAL(SUM(sum) / ((size + LANES - 1) / LANES * LANES));
#endif
}
