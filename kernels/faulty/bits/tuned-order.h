// A tuner picks how many elements a lane takes at a time, and with that the order.
#include "sum.h"

KERNEL reduce(ROW, u64 config WITH_SCRATCH) {
    OPEN_SCRATCH;
    ACC sum = 0;
    for (u64 turn = 0; turn * LANES < size; turn += config) {
        for (u64 k = 0; k < config; k++) {
#ifdef MENDED
            const u64 i = (turn + k) * LANES + LANE;
#else
            const u64 i = turn * LANES + LANE * config + k;
#endif
            if (i < size) sum += X(i);
        }
    }
    TOTAL(SUM(sum));
}
