// What the kernels for many lines share. The build also defines RESULT and RESULT_<result>.
#include "group.h"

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
