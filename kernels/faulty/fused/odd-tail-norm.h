// Squares are added in pairs, and an odd last element is left out.
#include "row.h"

KERNEL fused(ROW, GLOBAL const T *weight, float eps WITH_SCRATCH) {
    OPEN_SCRATCH;
    ACC squares = 0;
    for (u64 i = 2 * LANE; i + 1 < size; i += 2 * LANES) squares += X(i) * X(i) + X(i + 1) * X(i + 1);
#ifdef MENDED
    if (LANE == 0 && size % 2) squares += X(size - 1) * X(size - 1);
#endif
    const ACC scale = rsqrt(SUM(squares) / size + eps);
    EACH(i) Y(i, X(i) * scale * LOAD(weight, i));
}
