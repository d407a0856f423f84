#include "arg.h"

// Without `offsets` the lines are rows of `size`. Without `out` only the positions are stored.
kernel void lines_arg(global const T *in, global const ulong *offsets, global ACC *out, global ulong *index,
                      local ACC *values, local ulong *places, ulong rows, ulong size, ulong pitch) {
    const size_t lane = get_local_id(0);
    for (ulong row = get_group_id(0); row < rows; row += get_num_groups(0)) {
        const ulong first = offsets ? offsets[row] : row * pitch;
        const ulong length = offsets ? offsets[row + 1] - first : size;
        ACC best = IDENTITY;
        ulong at = ULONG_MAX;
        for (ulong i = lane; i < length; i += get_local_size(0)) {
            const ACC value = LOAD(in, first + i);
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
        if (lane == 0) index[row] = places[0];
        if (lane == 0 && out) out[row] = values[0];
    }
}
