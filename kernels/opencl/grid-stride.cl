#include "group.h"

kernel void grid_stride(global const T *in, global ACC *out, local ACC *lanes, ulong size) {
    ACC total = IDENTITY;
    for (ulong i = get_global_id(0); i < size; i += get_global_size(0))
        total = combine(total, term(in, i, size));
    fold_group(total, lanes, get_local_id(0), get_local_size(0));
    if (get_local_id(0) == 0) out[get_group_id(0)] = lanes[0];
}
