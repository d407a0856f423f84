#version 450
// The last turn of a scan stores past the end of the row.
#include "head.glsl"

void main() {
    float carry = 0;
    for (uint first = 0; first < size; first += LANES) {
        const uint i = first + LANE;
        const float own = subgroupInclusiveAdd(i < size ? src[ROW * size + i] : 0);
#ifdef MENDED
        if (i < size)
#endif
            dst[ROW * size + i] = carry + own;
        carry += subgroupShuffle(own, LANES - 1);
    }
}
