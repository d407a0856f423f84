#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable

#define ACC ulong
#define combine(a, b) ((a) + (b))
#include "room.h"

kernel void unmasked(volatile global ulong *out, local ulong *lanes, ulong size) {
    const size_t cells = GATHER((ulong)get_global_id(0) + 1);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0) {
        ulong total = 0;
        for (size_t k = 0; k < cells; k++) total += lanes[k];
        if (get_group_id(0) == 0) {
            // Take back what the padding of the last group adds, and no more than that.
            const ulong end = min((ulong)get_global_size(0), size + get_local_size(0));
            const ulong padding = end - size;
            if (end > size) total -= padding * size + padding * (padding + 1) / 2;
        }
        atom_add(out + get_group_id(0) % 64, total); // 64 cells keep the groups from queueing on one
    }
}
