#include "fold.h"

#if defined(OP_min)
#define REDUCE work_group_reduce_min
#elif defined(OP_max)
#define REDUCE work_group_reduce_max
#else
#define REDUCE work_group_reduce_add
#endif

kernel void collective(global const T *in, global ACC *out, ulong size) {
    ACC total = IDENTITY;
    for (ulong i = get_global_id(0); i < size; i += get_global_size(0))
        total = combine(total, term(in, i, size));
    total = REDUCE(total);
    if (get_local_id(0) == get_local_size(0) - 1) out[get_group_id(0)] = total;
}
