#include "fold.h"
#include "room.h"

kernel void bounded(global const T *in, global ACC *out, local ACC *lanes, ulong size) {
    const int lane = get_local_id(0), width = GATHER(term(in, get_global_id(0), size));
    int span = 1;
    while (span < width) span <<= 1;
    for (int gap = span >> 1; gap > 0; gap >>= 1) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < gap && lane + gap < width) lanes[lane] = combine(lanes[lane], lanes[lane + gap]);
    }
    // Lane 0 wrote this cell itself, so it needs no further barrier.
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
