#include "lines.h"

kernel void first_stage(global const T *in, global ACC *partials, local ACC *lanes, ulong rows,
                        ulong size, ulong parts) {
    const ulong run = (size + parts - 1) / parts;
    for (ulong task = get_group_id(0); task < rows * parts; task += get_num_groups(0)) {
        const ulong first = task / parts * size, begin = task % parts * run;
        fold_run_in_group(in, first + begin, first + min(begin + run, size), 1, lanes);
        if (get_local_id(0) == 0) partials[task] = lanes[0];
    }
}

kernel void second_stage(global const ACC *partials, global RESULT *out, ulong rows, ulong parts) {
    for (ulong row = get_global_id(0); row < rows; row += get_global_size(0)) {
        ACC total = IDENTITY;
        for (ulong part = 0; part < parts; part++) total = combine(total, partials[row * parts + part]);
        store(out, row, total);
    }
}
