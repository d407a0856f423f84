// The elements are divided by the temperature, and their maximum is not.
#include "row.h"

KERNEL fused(ROW, float temperature WITH_SCRATCH) {
    OPEN_SCRATCH;
    ACC top = LOWEST, sum = 0;
    EACH(i) top = fmax(top, X(i));
    top = MAX(top);
#ifdef MENDED
    top /= temperature;
#endif
    EACH(i) sum += exp(X(i) / temperature - top);
    sum = SUM(sum);
    EACH(i) Y(i, exp(X(i) / temperature - top) / sum);
}
