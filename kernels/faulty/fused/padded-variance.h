// Lanes past the end of the row load a zero, whose distance from the mean is added to the variance.
#include "row.h"

KERNEL fused(ROW, GLOBAL const T *weight, GLOBAL const T *bias, float eps WITH_SCRATCH) {
    OPEN_SCRATCH;
    ACC mean = 0, squares = 0;
    EACH(i) mean += X(i);
    mean = SUM(mean) / size;
#ifdef MENDED
    EACH(i) squares += (X(i) - mean) * (X(i) - mean);
#else
    for (u64 i = LANE; i < (size + LANES - 1) / LANES * LANES; i += LANES) {
        const ACC away = (i < size ? X(i) : 0) - mean;
        squares += away * away;
    }
#endif
    const ACC rstd = rsqrt(SUM(squares) / size + eps);
    EACH(i) Y(i, (X(i) - mean) * rstd * LOAD(weight, i) + LOAD(bias, i));
}
