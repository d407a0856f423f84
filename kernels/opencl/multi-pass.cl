#include "fold.h"

kernel void multi_pass(global const T *in, global ACC *out, local ACC *lanes, ulong size) {
    const size_t lane = get_local_id(0), width = get_local_size(0);
    const ulong i = 2 * (ulong)get_global_id(0);
    ACC total = combine(term(in, i, size), term(in, i + 1, size));
    for (size_t gap = 1; gap < width; gap *= 2) {
        // A lane hands its total over once, at the step of its lowest set bit.
        if ((lane & (2 * gap - 1)) == gap) lanes[lane] = total;
        barrier(CLK_LOCAL_MEM_FENCE);
        if ((lane & (2 * gap - 1)) == 0 && lane + gap < width) total = combine(total, lanes[lane + gap]);
    }
    if (lane == 0) out[get_group_id(0)] = total;
}
