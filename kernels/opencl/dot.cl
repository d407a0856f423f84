#include "group.h"

kernel void dot_product(global const T *x, global const T *y, global ACC *out, local ACC *lanes,
                        ulong size) {
    ACC total = 0;
    for (ulong i = get_global_id(0); i < size; i += get_global_size(0))
        total += times(LOAD(x, i), LOAD(y, i));
    fold_group(total, lanes, get_local_id(0), get_local_size(0));
    if (get_local_id(0) == 0) out[get_group_id(0)] = lanes[0];
}
