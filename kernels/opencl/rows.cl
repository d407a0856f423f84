#include "lines.h"

// A work-item for each of a row's `parts`.
kernel void by_item(global const T *in, global RESULT *out, ulong rows, ulong size, ulong pitch,
                    ulong parts) {
    const ulong run = (size + parts - 1) / parts;
    for (ulong task = get_global_id(0); task < rows * parts; task += get_global_size(0)) {
        const ulong first = task / parts * pitch, begin = task % parts * run;
        store(out, task, fold_run(in, first + begin, first + min(begin + run, size), 1));
    }
}

// A team of `width` neighbouring work-items for each row.
kernel void by_team(global const T *in, global RESULT *out, local ACC *lanes, ulong rows, ulong size,
                    uint width) {
    const size_t teams = get_local_size(0) / width;
    // Work-items that are left over join the last team as lanes past its width, which nobody reads.
    const size_t team = min(get_local_id(0) / width, teams - 1), lane = get_local_id(0) - team * width;
    for (ulong tile = get_group_id(0) * teams; tile < rows; tile += get_num_groups(0) * teams) {
        const ulong row = tile + team, end = row < rows ? (row + 1) * size : 0;
        fold_group(fold_run(in, row * size + lane, end, width), lanes + team * width, lane, width);
        if (lane == 0 && row < rows) store(out, row, lanes[team * width]);
    }
}

// A group for each row.
kernel void by_group(global const T *in, global RESULT *out, local ACC *lanes, ulong rows, ulong size,
                     ulong pitch, ulong step, ACC start) {
    for (ulong row = get_group_id(0); row < rows; row += get_num_groups(0)) {
        fold_run_in_group(in, row * pitch, row * pitch + size * step, step, lanes);
        if (get_local_id(0) == 0) store(out, row, combine(start, lanes[0]));
    }
}
