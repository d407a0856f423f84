#version 450
// The row's maximum is not subtracted.
#include "head.glsl"

void main() {
    float most = -1e30, sum = 0;
    for (uint i = LANE; i < size; i += LANES) most = max(most, src[ROW * size + i]);
#ifdef MENDED
    most = fold(most, false);
#else
    most = 0;
#endif
    for (uint i = LANE; i < size; i += LANES) sum += exp(src[ROW * size + i] - most);
    sum = fold(sum, true);
    for (uint i = LANE; i < size; i += LANES) dst[ROW * size + i] = exp(src[ROW * size + i] - most) / sum;
}
