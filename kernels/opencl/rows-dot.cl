#include "group.h"

kernel void rows_dot(global const T *x, global const T *y, global ACC *out, local ACC *lanes,
                     global const ulong *layout) {
    const ulong rows = layout[0], size = layout[1], x_pitch = layout[2], y_pitch = layout[3];
    for (ulong row = get_group_id(0); row < rows; row += get_num_groups(0)) {
        ACC total = 0;
        for (ulong i = get_local_id(0); i < size; i += get_local_size(0))
            total += times(LOAD(x, row * x_pitch + i), LOAD(y, row * y_pitch + i));
        fold_group(total, lanes, get_local_id(0), get_local_size(0));
        if (get_local_id(0) == 0) out[row] = lanes[0];
    }
}
