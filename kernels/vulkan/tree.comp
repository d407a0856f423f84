#version 450
#include "fold.glsl"

layout(binding = 1) writeonly buffer Output { ACC dst[]; };
layout(push_constant) uniform Shape { uint size; };

void main() {
    ACC value = IDENTITY;
    for (uint i = gl_GlobalInvocationID.x; i < size; i += GROUPS * LANES) value = combine(value, term(i));
    value = fold(value);
    if (LANE == 0) dst[GROUP] = value;
}
