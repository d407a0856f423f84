// Rows go in tiles of four, and those that are left over take a scalar path.
#include "sum.h"

KERNEL reduce(ROW WITH_SCRATCH) {
    OPEN_SCRATCH;
#ifdef MENDED
    TOTAL(in_parts(in, size, LANES, scratch));
#else
    TOTAL(in_parts(in, size, GROUP < GROUPS / 4 * 4 ? LANES : 1, scratch));
#endif
}
