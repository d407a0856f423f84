#version 450
#include "fold.glsl"

layout(binding = 1) writeonly buffer Output { uint dst[]; };
layout(push_constant) uniform Shape { uint rows, size; };

shared uint first;

// The row's extreme, and then the first place that has it.
void main() {
    for (uint row = GROUP; row < rows; row += GROUPS) {
        if (LANE == 0) first = size;
        ACC best = load(row * size);
        for (uint i = LANE; i < size; i += LANES) best = combine(best, load(row * size + i));
        best = fold(best);
        for (uint i = LANE; i < size; i += LANES) {
            if (load(row * size + i) == best) atomicMin(first, i);
        }
        barrier();
        if (LANE == 0) dst[row] = first;
    }
}
