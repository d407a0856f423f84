// eps is added to the sum of squares, and divided with it.
#include "row.h"

KERNEL fused(ROW, GLOBAL const T *weight, float eps WITH_SCRATCH) {
    OPEN_SCRATCH;
    ACC squares = 0;
    EACH(i) squares += X(i) * X(i);
    squares = SUM(squares);
#ifdef MENDED
    const ACC scale = rsqrt(squares / size + eps);
#else
    const ACC scale = rsqrt((squares + eps) / size);
#endif
    EACH(i) Y(i, X(i) * scale * LOAD(weight, i));
}
