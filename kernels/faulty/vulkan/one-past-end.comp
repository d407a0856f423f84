#version 450
// The loop takes in the element after the row.
#include "head.glsl"

void main() {
    float sum = 0;
#ifdef MENDED
    for (uint i = LANE; i < size; i += LANES) sum += src[ROW * size + i];
#else
    for (uint i = LANE; i <= size; i += LANES) sum += src[ROW * size + i];
#endif
    sum = fold(sum, true);
    if (LANE == 0) dst[ROW] = sum;
}
