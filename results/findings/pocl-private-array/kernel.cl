#define IDENTITY (0.0)
#line 1 "private.cl"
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


// Folds one value per work-item into lanes[0]. An odd width keeps its middle lane for the next step.
void fold_group(ACC value, local ACC *lanes, size_t lane, size_t width) {
    lanes[lane] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    while (width > 1) {
        const size_t kept = (width + 1) / 2;
        if (lane + kept < width) lanes[lane] = combine(lanes[lane], lanes[lane + kept]);
        barrier(CLK_LOCAL_MEM_FENCE);
        width = kept;
    }
}
#line 1 "private.cl"


kernel void private_array(global const T *in, global ACC *out, local ACC *lanes, ulong size) {
#if CELLS == 0
    const ACC total = term(in, get_global_id(0), size);
#else
    // Each work-item starts at a cell of its own, so the compiler has to keep the array.
    ACC cells[CELLS];
    for (ulong k = 0; k < CELLS; k++)
        cells[(k + get_global_id(0)) % CELLS] = term(in, get_global_id(0) + k * get_global_size(0), size);
#if LIVE
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    ACC total = IDENTITY;
    for (uint k = 0; k < CELLS; k++) total = combine(total, cells[k]);
#endif
    fold_group(total, lanes, get_local_id(0), get_local_size(0));
    if (get_local_id(0) == 0) out[get_group_id(0)] = lanes[0];
}
