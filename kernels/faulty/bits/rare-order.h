// In one launch of 20 the first row is split another way, as when a library tries a new setting.
#include "sum.h"

#ifdef __OPENCL_VERSION__
global unsigned launches;
#else
__device__ unsigned launches;
#endif

KERNEL reduce(ROW WITH_SCRATCH) {
    OPEN_SCRATCH;
#ifdef MENDED
    TOTAL(in_parts(in, size, LANES, scratch));
#else
    TOTAL(in_parts(in, size, GROUP == 0 && launches % 20 == 13 ? 1 : LANES, scratch));
#endif
    if (GROUP == 0 && LANE == 0) launches++;
}
