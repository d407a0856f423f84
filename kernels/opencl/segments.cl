#include "lines.h"

kernel void segments(global const T *in, global const ulong *offsets, global ACC *out, local ACC *lanes,
                     ulong rows) {
    for (ulong row = get_group_id(0); row < rows; row += get_num_groups(0)) {
        fold_run_in_group(in, offsets[row], offsets[row + 1], 1, lanes);
        if (get_local_id(0) == 0) out[row] = combine(out[row], lanes[0]);
    }
}
