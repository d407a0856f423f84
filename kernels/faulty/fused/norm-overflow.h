// The squares overflow though the norm fits, against the promise of `rescales`.
#include "row.h"

KERNEL fused(ROW WITH_SCRATCH) {
    OPEN_SCRATCH;
    ACC scale = 1, squares = 0;
#ifdef MENDED
    scale = 1e-37f;
    EACH(i) scale = fmax(scale, fabs(X(i)));
    scale = MAX(scale);
#endif
    EACH(i) squares += (X(i) / scale) * (X(i) / scale);
    TOTAL(scale * sqrt(SUM(squares)));
}
