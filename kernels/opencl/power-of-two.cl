#include "fold.h"

kernel void power_of_two(global const T *in, global ACC *out, local ACC *lanes, ulong size) {
    const size_t lane = get_local_id(0);
    lanes[lane] = term(in, get_global_id(0), size);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t gap = get_local_size(0) / 2; gap > 0; gap /= 2) {
        if (lane < gap) lanes[lane] = combine(lanes[lane], lanes[lane + gap]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) out[get_group_id(0)] = lanes[0];
}
