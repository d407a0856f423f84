#include "lines.h"

struct Tensor {
    u64 lengths[3];
    u64 pitch, step;
};

extern "C" __global__ void axis(const T *in, RESULT *out, Tensor tensor) {
    const u64 rows = tensor.lengths[0], size = tensor.lengths[1], inner = tensor.lengths[2];
    for (u64 line = thread_index(); line < rows * inner; line += thread_count()) {
        const u64 first = line / inner * tensor.pitch + line % inner;
        out[line] = RESULT(fold_run(in, first, first + size * tensor.step, tensor.step));
    }
}
