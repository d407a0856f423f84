#version 450
// The first lane reads the others' sums without waiting for them.
#include "head.glsl"

void main() {
    lanes[LANE] = share();
#ifdef MENDED
    barrier();
#endif
    if (LANE > 0) return;
    float sum = 0;
    for (uint i = 0; i < LANES; i++) sum += lanes[i];
    dst[ROW] = sum;
}
