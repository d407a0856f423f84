#version 450
// The count of subgroups is rounded down, which loses one that is not full.
#include "head.glsl"

void main() {
    float sum = subgroupAdd(share());
    if (subgroupElect()) lanes[gl_SubgroupID] = sum;
    barrier();
    if (LANE > 0) return;
#ifdef MENDED
    const uint count = (LANES + gl_SubgroupSize - 1) / gl_SubgroupSize;
#else
    const uint count = LANES / gl_SubgroupSize;
#endif
    for (uint i = 1; i < count; i++) sum += lanes[i];
    dst[ROW] = sum;
}
