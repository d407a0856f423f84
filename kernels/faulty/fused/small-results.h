// Small results are rounded to whole millionths, as in fixed point.
#include "row.h"

KERNEL fused(ROW WITH_SCRATCH) {
#ifdef MENDED
    EACH(i) Y(i, X(i) * 1e-6f);
#else
    EACH(i) Y(i, rint(X(i)) * 1e-6f);
#endif
}
