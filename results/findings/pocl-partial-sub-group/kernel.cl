#define IDENTITY 0
#line 1 "sub-group.cl"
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
#line 1 "sub-group.cl"


#ifdef cl_khr_subgroups
#pragma OPENCL EXTENSION cl_khr_subgroups : enable
#endif

#if defined(OP_min)
#define REDUCE sub_group_reduce_min
#elif defined(OP_max)
#define REDUCE sub_group_reduce_max
#else
#define REDUCE sub_group_reduce_add
#endif

#ifdef SUB_GROUP_SIZE
__attribute__((intel_reqd_sub_group_size(SUB_GROUP_SIZE)))
#endif
kernel void sub_group(global const T *in, global ACC *out, local ACC *lanes, ulong size) {
    ACC total = IDENTITY;
    for (ulong i = get_global_id(0); i < size; i += get_global_size(0))
        total = combine(total, term(in, i, size));
    total = REDUCE(total);
    if (get_sub_group_local_id() == 0) lanes[get_sub_group_id()] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0) {
        total = lanes[0];
        for (uint k = 1; k < get_num_sub_groups(); k++) total = combine(total, lanes[k]);
        out[get_group_id(0)] = total;
    }
}
