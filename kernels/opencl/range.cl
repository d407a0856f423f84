#include "group.h"

// The position of an id within its three-dimensional extent.
#define LINEAR(id, extent) (((ulong)id(2) * extent(1) + id(1)) * extent(0) + id(0))

kernel void range(global const T *in, global ACC *out, local ACC *lanes, ulong size) {
    const size_t lane = LINEAR(get_local_id, get_local_size);
    const size_t width = get_local_size(0) * get_local_size(1) * get_local_size(2);
    fold_group(term(in, LINEAR(get_global_id, get_global_size), size), lanes, lane, width);
    if (lane == 0) out[LINEAR(get_group_id, get_num_groups)] = lanes[0];
}
