#version 450
// Halving an odd width loses its last lane.
#include "head.glsl"

void main() {
    lanes[LANE] = share();
    barrier();
    for (uint width = LANES; width > 1;) {
#ifdef MENDED
        const uint kept = (width + 1) / 2;
#else
        const uint kept = width / 2;
#endif
        if (LANE < width / 2) lanes[LANE] += lanes[LANE + kept];
        barrier();
        width = kept;
    }
    if (LANE == 0) dst[ROW] = lanes[0];
}
