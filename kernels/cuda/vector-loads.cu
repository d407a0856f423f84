#include "block.h"

const unsigned CELLS = 16 / sizeof(T);
struct __align__(16) Pack { T cells[CELLS]; };

extern "C" __global__ void vector_loads(const T *in, ACC *out, u64 size) {
    const u64 head = min(size, (16 - u64(in) % 16) % 16 / u64(sizeof(T)));
    const u64 packs = (size - head) / CELLS, tail = head + packs * CELLS;
    ACC total = IDENTITY;
    for (u64 i = thread_index(); i < head; i += thread_count()) total = combine(total, term(in[i]));
    for (u64 p = thread_index(); p < packs; p += thread_count()) {
        const Pack pack = reinterpret_cast<const Pack *>(in + head)[p];
        for (unsigned k = 0; k < CELLS; k++) total = combine(total, term(pack.cells[k]));
    }
    for (u64 i = tail + thread_index(); i < size; i += thread_count()) total = combine(total, term(in[i]));
    total = fold_block(total);
    if (threadIdx.x == 0) out[blockIdx.x] = total;
}
