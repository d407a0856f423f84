#version 450
// One subgroup folds the totals of all, which are too many for it when subgroups are small.
#include "head.glsl"

void main() {
    float sum = subgroupAdd(share());
    if (subgroupElect()) lanes[gl_SubgroupID] = sum;
    barrier();
    sum = 0;
#ifdef MENDED
    for (uint i = gl_SubgroupInvocationID; i < gl_NumSubgroups; i += gl_SubgroupSize) sum += lanes[i];
#else
    if (gl_SubgroupInvocationID < gl_NumSubgroups) sum = lanes[gl_SubgroupInvocationID];
#endif
    sum = subgroupAdd(sum);
    if (LANE == 0) dst[ROW] = sum;
}
