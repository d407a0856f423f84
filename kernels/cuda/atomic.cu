#include "block.h"

#if defined(ACC_i64) || defined(ACC_u64) || defined(ACC_f64)
typedef u64 Bits;
#else
typedef unsigned Bits;
#endif

#if defined(ACC_f32) || defined(ACC_f64)
#define FLOATS 1
#else
#define FLOATS 0
#endif

__device__ void publish(ACC *cell, ACC value) {
#if FLOATS && (defined(OP_sum) || defined(OP_sumsq))
    atomicAdd(cell, value);
#elif FLOATS || defined(OP_product)
    ACC seen = IDENTITY; // a guess, since a plain read would race
    for (;;) {
        const ACC next = combine(seen, value);
        Bits expected, wanted;
        memcpy(&expected, &seen, sizeof(Bits));
        memcpy(&wanted, &next, sizeof(Bits));
        const Bits found = atomicCAS(reinterpret_cast<Bits *>(cell), expected, wanted);
        if (found == expected) break;
        memcpy(&seen, &found, sizeof(Bits));
    }
#elif defined(OP_min)
    atomicMin(cell, value);
#elif defined(OP_max)
    atomicMax(cell, value);
#elif defined(OP_and)
    atomicAnd(reinterpret_cast<Bits *>(cell), Bits(value));
#elif defined(OP_or)
    atomicOr(reinterpret_cast<Bits *>(cell), Bits(value));
#elif defined(OP_xor)
    atomicXor(reinterpret_cast<Bits *>(cell), Bits(value));
#else
    atomicAdd(reinterpret_cast<Bits *>(cell), Bits(value));
#endif
}

extern "C" __global__ void one_cell(const T *in, ACC *out, u64 size) {
    ACC total = IDENTITY;
    for (u64 i = thread_index(); i < size; i += thread_count()) total = combine(total, term(in[i]));
    total = fold_block(total);
    if (threadIdx.x == 0) publish(out, total);
}
