#version 450
#include "fold.glsl"

layout(binding = 1) buffer Output { ACC total; };
layout(push_constant) uniform Shape { uint size; };

void main() {
    ACC value = IDENTITY;
    for (uint i = gl_GlobalInvocationID.x; i < size; i += GROUPS * LANES) value = combine(value, term(i));
    value = fold(value);
    if (LANE > 0) return;
#if defined(OP_min)
    atomicMin(total, value);
#elif defined(OP_max)
    atomicMax(total, value);
#elif defined(OP_xor)
    atomicXor(total, value);
#else
    atomicAdd(total, value);
#endif
}
