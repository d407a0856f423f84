#define ACC ulong
#define combine(a, b) ((a) + (b))
#include "room.h"

kernel void computed(global ulong *out, local ulong *lanes, ulong size) {
    ulong total = 0;
    for (ulong i = get_global_id(0); i < size; i += get_global_size(0)) total += i + 1;
    const size_t cells = GATHER(total);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0) {
        total = 0;
        for (size_t k = 0; k < cells; k++) total += lanes[k];
        out[get_group_id(0)] = total;
    }
}
