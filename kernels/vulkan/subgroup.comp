#version 450
#extension GL_KHR_shader_subgroup_arithmetic : require
#include "fold.glsl"

layout(binding = 1) writeonly buffer Output { ACC dst[]; };
layout(push_constant) uniform Shape { uint size; };

#if defined(OP_min)
#define REDUCE subgroupMin
#elif defined(OP_max)
#define REDUCE subgroupMax
#else
#define REDUCE subgroupAdd
#endif

void main() {
    ACC value = IDENTITY;
    for (uint i = gl_GlobalInvocationID.x; i < size; i += GROUPS * LANES) value = combine(value, term(i));
    value = REDUCE(value);
    if (subgroupElect()) lanes[gl_SubgroupID] = value;
    barrier();
    if (LANE == 0) {
        value = lanes[0];
        for (uint other = 1; other < gl_NumSubgroups; other++) value = combine(value, lanes[other]);
        dst[GROUP] = value;
    }
}
