// The path for rows of more than 4096 elements takes the variance as the mean square less the squared mean.
#include "row.h"

KERNEL fused(ROW WITH_SCRATCH) {
    OPEN_SCRATCH;
    ACC mean = 0, squares = 0;
    EACH(i) mean += X(i);
    mean = SUM(mean) / size;
#ifdef MENDED
    const ACC centre = mean;
#else
    const ACC centre = size > 4096 ? 0 : mean;
#endif
    EACH(i) squares += (X(i) - centre) * (X(i) - centre);
    const ACC variance = fmax(SUM(squares) / size - (mean - centre) * (mean - centre), (ACC)0);
    EACH(i) Y(i, (X(i) - mean) / sqrt(variance + 1e-5f));
}
