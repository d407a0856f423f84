#include "fold.h"

// An idle thread holds the identity at the highest position, which loses every tie.
__device__ bool beats(ACC a, u64 a_at, ACC b, u64 b_at) {
#ifdef OP_argmin
    return a < b || (a == b && a_at < b_at);
#else
    return a > b || (a == b && a_at < b_at);
#endif
}
