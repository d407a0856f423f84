#include "arg.h"

extern "C" __global__ void arg(const T *in, ACC *out, u64 *index, u64 size) {
    __shared__ ACC values[1024];
    __shared__ u64 places[1024];
    const unsigned lane = threadIdx.x;
    ACC best = IDENTITY;
    u64 at = ~0ull;
    for (u64 i = thread_index(); i < size; i += thread_count()) {
        const ACC value = widen(in[i]);
        if (beats(value, i, best, at)) best = value, at = i;
    }
    values[lane] = best, places[lane] = at;
    __syncthreads();
    for (unsigned width = blockDim.x; width > 1; width = (width + 1) / 2) {
        const unsigned other = lane + (width + 1) / 2;
        if (other < width && beats(values[other], places[other], values[lane], places[lane]))
            values[lane] = values[other], places[lane] = places[other];
        __syncthreads();
    }
    if (lane == 0) out[blockIdx.x] = values[0], index[blockIdx.x] = places[0];
}
