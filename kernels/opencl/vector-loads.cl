#include "group.h"

#define PASTE(name, n) name##n
#define SIZED(name, n) PASTE(name, n)

kernel void vector_loads(global const T *buffer, global ACC *out, local ACC *lanes, ulong size,
                         ulong offset) {
    global const T *in = buffer + offset;
    const ulong vectors = size / VECTOR;
    ACC total = IDENTITY;
    for (ulong v = get_global_id(0); v < vectors; v += get_global_size(0)) {
#ifdef TYPE_f16
        float cells[VECTOR];
        SIZED(vstore, VECTOR)(SIZED(vload_half, VECTOR)(v, in), 0, cells);
        for (int k = 0; k < VECTOR; k++) total = combine(total, TERM(cells[k]));
#else
        T cells[VECTOR];
        SIZED(vstore, VECTOR)(SIZED(vload, VECTOR)(v, in), 0, cells);
        for (int k = 0; k < VECTOR; k++) total = combine(total, TERM(LOAD(cells, k)));
#endif
    }
    for (ulong i = vectors * VECTOR + get_global_id(0); i < size; i += get_global_size(0))
        total = combine(total, term(in, i, size));
    fold_group(total, lanes, get_local_id(0), get_local_size(0));
    if (get_local_id(0) == 0) out[get_group_id(0)] = lanes[0];
}
