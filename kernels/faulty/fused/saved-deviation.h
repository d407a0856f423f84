// The deviation is saved where its reciprocal belongs.
#include "row.h"

KERNEL fused(ROW, GLOBAL const T *weight, GLOBAL const T *bias, float eps, GLOBAL float *saved WITH_SCRATCH) {
    OPEN_SCRATCH;
    ACC mean = 0, squares = 0;
    EACH(i) mean += X(i);
    mean = SUM(mean) / size;
    EACH(i) squares += (X(i) - mean) * (X(i) - mean);
    const ACC rstd = rsqrt(SUM(squares) / size + eps);
    EACH(i) Y(i, (X(i) - mean) * rstd * LOAD(weight, i) + LOAD(bias, i));
#ifdef MENDED
    if (LANE == 0) saved[GROUP] = rstd;
#else
    if (LANE == 0) saved[GROUP] = 1 / rstd;
#endif
}
