#include "arg.h"

kernel void arg(global const T *in, global ACC *out, global ulong *index, local ACC *values,
                local ulong *places, ulong size) {
    const size_t lane = get_local_id(0);
    ACC best = IDENTITY;
    ulong at = ULONG_MAX;
    for (ulong i = get_global_id(0); i < size; i += get_global_size(0)) {
        const ACC value = LOAD(in, i);
        if (beats(value, i, best, at)) best = value, at = i;
    }
    values[lane] = best, places[lane] = at;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0); width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width && beats(values[other], places[other], values[lane], places[lane]))
            values[lane] = values[other], places[lane] = places[other];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) out[get_group_id(0)] = values[0], index[get_group_id(0)] = places[0];
}
