#include "fold.h"
#include "room.h"

kernel void chunks(global const T *in, global ACC *out, local ACC *lanes, ulong size) {
    const size_t lane = get_local_id(0);
    const ulong run = (size + get_global_size(0) - 1) / get_global_size(0);
    const ulong begin = get_global_id(0) * run, end = min(begin + run, size);
    ACC total = IDENTITY;
    for (ulong i = begin; i < end; i++) total = combine(total, term(in, i, size));
    const size_t width = GATHER(total);
    for (size_t gap = 1;; gap *= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (gap >= width) break;
        const size_t left = 2 * gap * lane;
        if (left + gap < width) lanes[left] = combine(lanes[left], lanes[left + gap]);
    }
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
