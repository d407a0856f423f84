#version 450
// It takes every subgroup to have 32 invocations.
#include "head.glsl"

#ifdef MENDED
#define WARP gl_SubgroupSize
#else
#define WARP 32
#endif

void main() {
    float sum = subgroupAdd(share());
    if (LANE % WARP == 0) lanes[LANE / WARP] = sum;
    barrier();
    if (LANE > 0) return;
    for (uint i = 1; i < LANES / WARP; i++) sum += lanes[i];
    dst[ROW] = sum;
}
