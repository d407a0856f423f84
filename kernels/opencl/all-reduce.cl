#include "lines.h"

kernel void all_reduce(global const T *in, global RESULT *out, local ACC *lanes, ulong rows, ulong size) {
    for (ulong row = get_group_id(0); row < rows; row += get_num_groups(0)) {
        fold_run_in_group(in, row * size, (row + 1) * size, 1, lanes);
        store(out, row * get_local_size(0) + get_local_id(0), lanes[0]);
        barrier(CLK_LOCAL_MEM_FENCE); // the next row overwrites lanes[0]
    }
}
