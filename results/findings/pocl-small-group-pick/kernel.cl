#define IDENTITY 2147483647
#line 1 "all-reduce.cl"
#line 1 "lines.h"
// What the kernels for many lines share. The build also defines RESULT and RESULT_<result>.
#line 1 "group.h"
#line 1 "fold.h"
// Elements and operators. The build defines T, ACC, IDENTITY, TYPE_<type>, ACC_<acc> and OP_<op>.
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#if defined(TYPE_f16)
#define LOAD(cells, i) vload_half(i, cells)
#elif defined(TYPE_bf16)
#define LOAD(cells, i) as_float((uint)(cells)[i] << 16)
#else
#define LOAD(cells, i) (cells)[i]
#endif

// The 1u keeps two ushorts from being multiplied as ints, which could overflow.
ACC times(ACC a, ACC b) { return 1u * a * b; }

// What the value x adds to the result.
#if defined(OP_count)
#define TERM(x) (ACC)((x) != 0)
#elif defined(OP_sumsq)
#define TERM(x) times(x, x)
#else
#define TERM(x) (ACC)(x)
#endif

// Element i's term, or the identity past the end.
ACC term(global const T *in, ulong i, ulong size) {
    return i < size ? TERM(LOAD(in, i)) : (ACC)(IDENTITY);
}

ACC combine(ACC a, ACC b) {
#if defined(OP_product)
    return times(a, b);
#elif defined(OP_min) && (defined(ACC_f32) || defined(ACC_f64))
    return fmin(a, b);
#elif defined(OP_max) && (defined(ACC_f32) || defined(ACC_f64))
    return fmax(a, b);
#elif defined(OP_min)
    return min(a, b);
#elif defined(OP_max)
    return max(a, b);
#elif defined(OP_and)
    return a & b;
#elif defined(OP_or)
    return a | b;
#elif defined(OP_xor)
    return a ^ b;
#elif defined(OP_compose) // maps x -> m*x + c, with m in the high half: a, then b
    const uint bits = 4 * sizeof(ACC);
    const ulong low = (1UL << bits) - 1, m = b >> bits;
    return ((a >> bits) * m << bits) | (((a & low) * m + b) & low);
#else
    return a + b;
#endif
}
#line 1 "group.h"

#line 1 "room.h"
// A runtime may choose a group of more work-items than its local memory has cells for. Where the build
// defines ROOM, `lanes` has that many at most.
#ifndef GET
#define GET(cells, i) (cells)[i]
#define PUT(cells, i, value) ((cells)[i] = (value))
#define CELL ACC
#endif
#if defined(ROOM) && ROOM < 8192
#define CROWDED
#endif

// Puts each work-item's value in a cell, in order, and gives the number of cells. Neighbours take turns
// at one if they must. A barrier must follow.
size_t gather(ACC value, local CELL *lanes, size_t lane, size_t width) {
#ifdef CROWDED
    const size_t turns = (width + ROOM - 1) / ROOM;
    for (size_t turn = 0; turn < turns; turn++) {
        if (turn > 0) barrier(CLK_LOCAL_MEM_FENCE);
        if (lane % turns == turn) PUT(lanes, lane / turns, turn > 0 ? combine(GET(lanes, lane / turns), value) : value);
    }
    return (width + turns - 1) / turns;
#else
    PUT(lanes, lane, value);
    return width;
#endif
}
#define GATHER(value) gather(value, lanes, get_local_id(0), get_local_size(0))
#line 2 "group.h"


// Folds one value per work-item into lanes[0]. An odd width keeps its middle lane for the next step.
void fold_group(ACC value, local ACC *lanes, size_t lane, size_t width) {
    width = gather(value, lanes, lane, width);
    barrier(CLK_LOCAL_MEM_FENCE);
    while (width > 1) {
        const size_t kept = (width + 1) / 2;
        if (lane + kept < width) lanes[lane] = combine(lanes[lane], lanes[lane + kept]);
        barrier(CLK_LOCAL_MEM_FENCE);
        width = kept;
    }
}
#line 2 "lines.h"


// Rounds to the result's type, to nearest with ties to even.
void store(global RESULT *out, ulong at, ACC value) {
#if defined(RESULT_f16)
    vstore_half_rte(value, at, out);
#elif defined(RESULT_bf16)
    const uint bits = as_uint(value);
    out[at] = isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#else
    out[at] = value;
#endif
}

// Folds the elements from `begin` up to `end`, which are `step` apart, in order.
ACC fold_run(global const T *in, ulong begin, ulong end, ulong step) {
    ACC total = IDENTITY;
    for (ulong at = begin; at < end; at += step) total = combine(total, TERM(LOAD(in, at)));
    return total;
}

// Folds them with the whole group, in any order, into lanes[0].
void fold_run_in_group(global const T *in, ulong begin, ulong end, ulong step, local ACC *lanes) {
    const size_t lane = get_local_id(0), width = get_local_size(0);
    fold_group(fold_run(in, begin + lane * step, end, width * step), lanes, lane, width);
}
#line 1 "all-reduce.cl"


kernel void all_reduce(global const T *in, global RESULT *out, local ACC *lanes, ulong rows, ulong size) {
    for (ulong row = get_group_id(0); row < rows; row += get_num_groups(0)) {
        fold_run_in_group(in, row * size, (row + 1) * size, 1, lanes);
        store(out, row * get_local_size(0) + get_local_id(0), lanes[0]);
        barrier(CLK_LOCAL_MEM_FENCE); // the next row overwrites lanes[0]
    }
}
