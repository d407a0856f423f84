#version 450
// The maximum starts from zero.
#include "head.glsl"

void main() {
#ifdef MENDED
    float most = -1.0 / 0.0;
#else
    float most = 0;
#endif
    for (uint i = LANE; i < size; i += LANES) most = max(most, src[ROW * size + i]);
    most = fold(most, false);
    if (LANE == 0) dst[ROW] = most;
}
