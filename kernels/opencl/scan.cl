#include "fold.h"
#include "room.h"

kernel void scan(global const T *in, global ACC *out, local ACC *lanes, ulong size) {
    const size_t lane = get_local_id(0), width = GATHER(term(in, get_global_id(0), size));
    barrier(CLK_LOCAL_MEM_FENCE);
    ACC prefix = lanes[min(lane, width - 1)];
    size_t gap = 1;
    do {
        if (lane >= gap && lane < width) prefix = combine(lanes[lane - gap], prefix);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < width) lanes[lane] = prefix;
        barrier(CLK_LOCAL_MEM_FENCE);
        gap *= 2;
    } while (gap < width);
    if (lane == width - 1) out[get_group_id(0)] = prefix;
}
