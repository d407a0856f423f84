// The lanes' means are averaged as if every lane had the same number of elements.
#include "row.h"

KERNEL fused(ROW WITH_SCRATCH) {
    OPEN_SCRATCH;
    ACC own = 0, squares = 0;
    u64 count = 0;
    EACH(i) own += X(i), count++;
    own = count ? own / count : 0;
#ifdef MENDED
    const ACC mean = SUM(own * count) / size;
#else
    const ACC mean = SUM(own) / (size < LANES ? size : LANES);
#endif
    EACH(i) squares += (X(i) - mean) * (X(i) - mean);
    TOTAL(SUM(squares) / size);
}
