// Scans that keep the order. They are inclusive unless the build defines EXCLUSIVE.
#include "lines.h"

constexpr unsigned RUN = 4; // elements that a thread takes from each chunk

// Scans `count` elements that are `step` apart, from `prefix` on. `out` may be `in`.
__device__ void scan_run(const T *in, RESULT *out, u64 count, u64 step, ACC prefix) {
    for (u64 at = 0; at < count * step; at += step) {
        const ACC next = combine(prefix, term(in[at]));
#ifdef EXCLUSIVE
        out[at] = RESULT(prefix);
#else
        out[at] = RESULT(next);
#endif
        prefix = next;
    }
}

// Scans a line with the whole block, a chunk at a time, from `carry` on.
__device__ void scan_line(const T *in, RESULT *out, u64 size, ACC carry) {
    extern __shared__ ACC lanes[];
    const unsigned lane = threadIdx.x, width = blockDim.x;
    for (u64 chunk = 0; chunk < size; chunk += RUN * width) {
        const u64 begin = min(chunk + RUN * lane, size), end = min(begin + RUN, size);
        ACC total = fold_run(in, begin, end, 1);
        for (unsigned gap = 1;; gap *= 2) {
            lanes[lane] = total;
            __syncthreads();
            if (gap >= width) break;
            if (lane >= gap) total = combine(lanes[lane - gap], total);
            __syncthreads();
        }
        scan_run(in + begin, out + begin, end - begin, 1, lane ? combine(carry, lanes[lane - 1]) : carry);
        carry = combine(carry, lanes[width - 1]);
        __syncthreads();
    }
}

extern "C" __global__ void scan_rows(const T *in, RESULT *out, u64 rows, u64 size, u64 pitch,
                                     u64 out_pitch, ACC start) {
    for (u64 row = blockIdx.x; row < rows; row += gridDim.x)
        scan_line(in + row * pitch, out + row * out_pitch, size, start);
}

extern "C" __global__ void scan_segments(const T *in, const u64 *offsets, RESULT *out, u64 rows) {
    for (u64 row = blockIdx.x; row < rows; row += gridDim.x)
        scan_line(in + offsets[row], out + offsets[row], offsets[row + 1] - offsets[row], IDENTITY);
}

extern "C" __global__ void scan_axis(RESULT *cells, u64 rows, u64 size, u64 inner, u64 pitch, u64 step) {
    for (u64 line = thread_index(); line < rows * inner; line += thread_count()) {
        RESULT *first = cells + line / inner * pitch + line % inner;
        scan_run((const T *)first, first, size, step, IDENTITY);
    }
}
