#include "group.h"

#if defined(ACC_i64) || defined(ACC_u64) || defined(ACC_f64)
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable
#define ATOMIC(name) atom_##name
typedef ulong Bits;
#else
#define ATOMIC(name) atomic_##name
typedef uint Bits;
#endif

void publish(volatile global ACC *cell, ACC value) {
#if defined(ACC_f32) || defined(ACC_f64) || defined(OP_product)
    union { ACC value; Bits bits; } seen, next;
    seen.value = IDENTITY; // a guess, since a plain read would race
    for (;;) {
        next.value = combine(seen.value, value);
        const Bits found = ATOMIC(cmpxchg)((volatile global Bits *)cell, seen.bits, next.bits);
        if (found == seen.bits) break;
        seen.bits = found;
    }
#elif defined(OP_min)
    ATOMIC(min)(cell, value);
#elif defined(OP_max)
    ATOMIC(max)(cell, value);
#elif defined(OP_and)
    ATOMIC(and)(cell, value);
#elif defined(OP_or)
    ATOMIC(or)(cell, value);
#elif defined(OP_xor)
    ATOMIC(xor)(cell, value);
#else
    ATOMIC(add)(cell, value);
#endif
}

kernel void one_cell(global const T *in, global ACC *out, local ACC *lanes, ulong size) {
    ACC total = IDENTITY;
    for (ulong i = get_global_id(0); i < size; i += get_global_size(0))
        total = combine(total, term(in, i, size));
    fold_group(total, lanes, get_local_id(0), get_local_size(0));
    if (get_local_id(0) == 0) publish(out, lanes[0]);
}
