// What the seeded faults of invariants share: right row sums, whose order is not what they promise.
#include "../fused/row.h"

// The sum of the group's row, in this many strided parts.
FUNCTION ACC in_parts(GLOBAL const T *in, u64 size, u64 parts, LOCAL ACC *scratch) {
    ACC sum = 0;
    if (parts > LANES) parts = LANES;
    for (u64 i = LANE; LANE < parts && i < size; i += parts) sum += X(i);
    return SUM(sum);
}
