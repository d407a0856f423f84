// A running logsumexp subtracts -inf from itself where two masked elements meet.
#include "row.h"

KERNEL fused(ROW WITH_SCRATCH) {
    if (LANE > 0) return;
    ACC total = 0;
    for (u64 i = 0; i < size; i++) {
        const ACC top = i > 0 ? fmax(total, X(i)) : X(i);
        ACC rest = i > 0 ? log1p(exp(fmin(total, X(i)) - top)) : 0;
#ifdef MENDED
        if (isinf(top)) rest = 0;
#endif
        total = top + rest;
        Y(i, total);
    }
}
