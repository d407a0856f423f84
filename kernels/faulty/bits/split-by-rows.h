// A large batch fills the device by itself, so each of its rows is split into fewer parts.
#include "sum.h"

KERNEL reduce(ROW WITH_SCRATCH) {
    OPEN_SCRATCH;
#ifdef MENDED
    TOTAL(in_parts(in, size, 64, scratch));
#else
    TOTAL(in_parts(in, size, GROUPS < 256 ? 64 : 16, scratch));
#endif
}
