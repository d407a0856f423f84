// eps is added to the root, not under it.
#include "row.h"

KERNEL fused(ROW, GLOBAL const T *weight, float eps WITH_SCRATCH) {
    OPEN_SCRATCH;
    ACC squares = 0;
    EACH(i) squares += X(i) * X(i);
    squares = SUM(squares);
#ifdef MENDED
    const ACC scale = 1 / sqrt(squares / size + eps);
#else
    const ACC scale = 1 / (sqrt(squares / size) + eps);
#endif
    EACH(i) Y(i, X(i) * scale * LOAD(weight, i));
}
