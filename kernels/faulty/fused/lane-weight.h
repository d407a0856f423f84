// Each lane keeps its first element's weight.
#include "row.h"

KERNEL fused(ROW, GLOBAL const T *weight, float eps WITH_SCRATCH) {
    OPEN_SCRATCH;
    ACC squares = 0;
    EACH(i) squares += X(i) * X(i);
    squares = SUM(squares);
    const ACC scale = rsqrt(squares / size + eps);
#ifdef MENDED
    EACH(i) Y(i, X(i) * scale * LOAD(weight, i));
#else
    EACH(i) Y(i, X(i) * scale * LOAD(weight, LANE));
#endif
}
