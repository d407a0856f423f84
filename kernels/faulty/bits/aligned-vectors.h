// A row that starts at a multiple of four elements is read four at a time.
#include "sum.h"

KERNEL reduce(ROW, u64 offset WITH_SCRATCH) {
    OPEN_SCRATCH;
    in += offset;
#ifdef MENDED
    const u64 vectors = size / 4;
#else
    const u64 vectors = (offset + GROUP * size) % 4 ? 0 : size / 4;
#endif
    ACC sum = 0;
    for (u64 i = LANE; i < vectors; i += LANES) sum += (X(4 * i) + X(4 * i + 1)) + (X(4 * i + 2) + X(4 * i + 3));
    for (u64 i = 4 * vectors + LANE; i < size; i += LANES) sum += X(i);
    TOTAL(SUM(sum));
}
