#include "lines.h"

typedef struct {
    ulong lengths[3];
    ulong pitch, step;
} Tensor;

kernel void axis(global const T *in, global RESULT *out, Tensor tensor) {
    const ulong rows = tensor.lengths[0], size = tensor.lengths[1], inner = tensor.lengths[2];
    for (ulong line = get_global_id(0); line < rows * inner; line += get_global_size(0)) {
        const ulong first = line / inner * tensor.pitch + line % inner;
        store(out, line, fold_run(in, first, first + size * tensor.step, tensor.step));
    }
}
