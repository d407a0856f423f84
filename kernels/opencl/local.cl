#include "group.h"

kernel void local_tile(global const T *in, global ACC *out, local ACC *tile, uint cells, ulong size) {
    const size_t lane = get_local_id(0), width = get_local_size(0);
    const ulong begin = (ulong)get_group_id(0) * cells;
    // Backwards, so that even the shortest input passes through the far end of the tile.
    for (size_t k = lane; k < cells; k += width) tile[cells - 1 - k] = term(in, begin + k, size);
    barrier(CLK_LOCAL_MEM_FENCE);
    ACC total = IDENTITY;
    for (size_t k = lane; k < cells; k += width) total = combine(total, tile[k]);
    barrier(CLK_LOCAL_MEM_FENCE);
    fold_group(total, tile, lane, width);
    if (lane == 0) out[get_group_id(0)] = tile[0];
}
