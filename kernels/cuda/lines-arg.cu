#include "arg.h"

// Without `offsets` the lines are rows of `size`. Without `out` only the positions are stored.
extern "C" __global__ void lines_arg(const T *in, const u64 *offsets, ACC *out, u64 *index, u64 rows,
                                     u64 size, u64 pitch) {
    __shared__ ACC values[1024];
    __shared__ u64 places[1024];
    const unsigned lane = threadIdx.x;
    for (u64 row = blockIdx.x; row < rows; row += gridDim.x) {
        const u64 first = offsets ? offsets[row] : row * pitch;
        const u64 length = offsets ? offsets[row + 1] - first : size;
        ACC best = IDENTITY;
        u64 at = ~0ull;
        for (u64 i = lane; i < length; i += blockDim.x) {
            const ACC value = widen(in[first + i]);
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
        if (lane == 0) index[row] = places[0];
        if (lane == 0 && out) out[row] = values[0];
    }
}
