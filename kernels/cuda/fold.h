// Elements and operators. The build defines ELEMENT, ACC, IDENTITY, TYPE_<type> and OP_<op>.
typedef unsigned long long u64;

#if defined(TYPE_f16)
typedef unsigned short T;
__device__ inline float widen(T x) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x));
    return wide;
}
#elif defined(TYPE_bf16)
typedef unsigned short T;
__device__ inline float widen(T x) { return __uint_as_float(unsigned(x) << 16); }
#else
typedef ELEMENT T;
__device__ inline T widen(T x) { return x; }
#endif

// The 1u keeps two unsigned shorts from being multiplied as ints, which could overflow.
__device__ inline ACC times(ACC a, ACC b) { return 1u * a * b; }

// What the element x adds to the result.
__device__ inline ACC term(T x) {
#if defined(OP_count)
    return widen(x) != 0;
#elif defined(OP_sumsq)
    return times(widen(x), widen(x));
#else
    return widen(x);
#endif
}

__device__ inline ACC combine(ACC a, ACC b) {
#if defined(OP_product)
    return times(a, b);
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
    const unsigned bits = 4 * sizeof(ACC);
    const u64 low = (1ull << bits) - 1, m = b >> bits;
    return ((a >> bits) * m << bits) | (((a & low) * m + b) & low);
#else
    return a + b;
#endif
}

__device__ inline u64 thread_index() { return u64(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline u64 thread_count() { return u64(gridDim.x) * blockDim.x; }
