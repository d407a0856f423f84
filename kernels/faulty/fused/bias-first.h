// The bias is added before the weight is applied.
#include "row.h"

KERNEL fused(ROW, GLOBAL const T *weight, GLOBAL const T *bias, float eps WITH_SCRATCH) {
    OPEN_SCRATCH;
    ACC mean = 0, squares = 0;
    EACH(i) mean += X(i);
    mean = SUM(mean) / size;
    EACH(i) squares += (X(i) - mean) * (X(i) - mean);
    const ACC rstd = rsqrt(SUM(squares) / size + eps);
#ifdef MENDED
    EACH(i) Y(i, (X(i) - mean) * rstd * LOAD(weight, i) + LOAD(bias, i));
#else
    EACH(i) Y(i, ((X(i) - mean) * rstd + LOAD(bias, i)) * LOAD(weight, i));
#endif
}
