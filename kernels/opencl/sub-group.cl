#include "fold.h"
#include "room.h"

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
#ifdef CROWDED
    const uint count = GATHER(get_sub_group_local_id() == 0 ? total : (ACC)(IDENTITY));
#else
    const uint count = get_num_sub_groups();
    if (get_sub_group_local_id() == 0) lanes[get_sub_group_id()] = total;
#endif
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0) {
        total = lanes[0];
        for (uint k = 1; k < count; k++) total = combine(total, lanes[k]);
        out[get_group_id(0)] = total;
    }
}
