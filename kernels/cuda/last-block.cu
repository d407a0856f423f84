#include "block.h"

extern "C" __global__ void last_block(const T *in, ACC *out, volatile ACC *partials, unsigned *tickets,
                                      u64 size) {
    __shared__ bool last;
    ACC total = IDENTITY;
    for (u64 i = thread_index(); i < size; i += thread_count()) total = combine(total, term(in[i]));
    total = fold_block(total);
    if (threadIdx.x == 0) {
        partials[blockIdx.x] = total;
        __threadfence(); // the result must be visible before the ticket is
        last = atomicAdd(tickets, 1u) == gridDim.x - 1;
        __threadfence(); // and the other results are read only after it
    }
    __syncthreads();
    if (!last) return;
    total = IDENTITY;
    for (unsigned k = threadIdx.x; k < gridDim.x; k += blockDim.x) total = combine(total, partials[k]);
    total = fold_block(total);
    if (threadIdx.x == 0) out[0] = total;
}
