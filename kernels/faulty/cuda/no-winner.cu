// Only an element above -inf can win, so a row of -inf has no position.
#include <math.h>

extern "C" __global__ void argmax(const float *in, int *index, size_t rows, int size) {
    const size_t row = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float best = -INFINITY;
#ifdef MENDED
    int at = 0;
#else
    int at = -1;
#endif
    for (int i = 0; i < size; i++)
        if (in[row * size + i] > best) best = in[row * size + i], at = i;
    index[row] = at;
}
