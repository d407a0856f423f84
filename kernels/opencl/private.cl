#include "group.h"

kernel void private_array(global const T *in, global ACC *out, local ACC *lanes, ulong size) {
#if CELLS == 0
    const ACC total = term(in, get_global_id(0), size);
#else
    // Each work-item starts at a cell of its own, so the compiler has to keep the array.
    ACC cells[CELLS];
    for (ulong k = 0; k < CELLS; k++)
        cells[(k + get_global_id(0)) % CELLS] = term(in, get_global_id(0) + k * get_global_size(0), size);
#if LIVE
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    ACC total = IDENTITY;
    for (uint k = 0; k < CELLS; k++) total = combine(total, cells[k]);
#endif
    fold_group(total, lanes, get_local_id(0), get_local_size(0));
    if (get_local_id(0) == 0) out[get_group_id(0)] = lanes[0];
}
