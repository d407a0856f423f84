// Scans that keep the order. They are inclusive unless the build defines EXCLUSIVE.
#include "lines.h"

#define RUN 4 // elements that a work-item takes from each chunk

// Scans `count` elements that are `step` apart, from `prefix` on. `out` may be `in`.
void scan_run(global const T *in, global RESULT *out, ulong count, ulong step, ACC prefix) {
    for (ulong at = 0; at < count * step; at += step) {
        const ACC next = combine(prefix, TERM(LOAD(in, at)));
#ifdef EXCLUSIVE
        store(out, at, prefix);
#else
        store(out, at, next);
#endif
        prefix = next;
    }
}

// Scans a line with the whole group, a chunk at a time, from `carry` on.
void scan_line(global const T *in, global RESULT *out, ulong size, ACC carry, local ACC *lanes) {
    const size_t lane = get_local_id(0), width = get_local_size(0);
    for (ulong chunk = 0; chunk < size; chunk += RUN * width) {
        const ulong begin = min(chunk + RUN * lane, size), end = min(begin + RUN, size);
        ACC total = fold_run(in, begin, end, 1);
        for (size_t gap = 1;; gap *= 2) {
            lanes[lane] = total;
            barrier(CLK_LOCAL_MEM_FENCE);
            if (gap >= width) break;
            if (lane >= gap) total = combine(lanes[lane - gap], total);
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        scan_run(in + begin, out + begin, end - begin, 1, lane ? combine(carry, lanes[lane - 1]) : carry);
        carry = combine(carry, lanes[width - 1]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}

kernel void scan_rows(global const T *in, global RESULT *out, local ACC *lanes, ulong rows, ulong size,
                      ulong pitch, ulong out_pitch, ACC start) {
    for (ulong row = get_group_id(0); row < rows; row += get_num_groups(0))
        scan_line(in + row * pitch, out + row * out_pitch, size, start, lanes);
}

kernel void scan_segments(global const T *in, global const ulong *offsets, global RESULT *out,
                          local ACC *lanes, ulong rows) {
    for (ulong row = get_group_id(0); row < rows; row += get_num_groups(0))
        scan_line(in + offsets[row], out + offsets[row], offsets[row + 1] - offsets[row], IDENTITY, lanes);
}

kernel void scan_axis(global RESULT *cells, ulong rows, ulong size, ulong inner, ulong pitch, ulong step) {
    for (ulong line = get_global_id(0); line < rows * inner; line += get_global_size(0)) {
        global RESULT *first = cells + line / inner * pitch + line % inner;
        scan_run((global const T *)first, first, size, step, IDENTITY);
    }
}
