#include "fold.h"
#include "room.h"

kernel void interleaved(global const T *in, global ACC *out, local ACC *lanes, ulong size) {
    const uint lane = get_local_id(0), width = GATHER(term(in, get_global_id(0), size));
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint gap = 1; gap < width; gap *= 2) {
        if (lane % (2 * gap) == 0 && lane + gap < width)
            lanes[lane] = combine(lanes[lane], lanes[lane + gap]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
