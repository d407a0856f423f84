#include "fold.h"
#include "room.h"

kernel void tree(global const T *in, global ACC *out, local ACC *lanes, ulong size) {
    const size_t lane = get_local_id(0), cells = GATHER(term(in, get_global_id(0), size));
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = cells; width > 1; width = (width + 1) / 2) {
        const size_t kept = (width + 1) / 2; // an odd width keeps its middle lane
        if (lane + kept < width) lanes[lane] = combine(lanes[lane], lanes[lane + kept]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
