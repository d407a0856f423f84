#include "group.h"

kernel void non_uniform(global const T *in, global ACC *out, local ACC *lanes) {
    const ACC total = TERM(LOAD(in, get_global_id(0)));
    fold_group(total, lanes, get_local_id(0), get_local_size(0));
    if (get_local_id(0) == 0) out[get_group_id(0)] = lanes[0];
}
