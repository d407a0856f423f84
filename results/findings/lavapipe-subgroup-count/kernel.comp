#version 450
#define IDENTITY float(0.0f)
#define COMBINE float((a)+(b))
#line 1 "subgroup.comp"

#extension GL_KHR_shader_subgroup_arithmetic : require
#line 1 "fold.glsl"
// Elements, operators and a group's fold. The build defines T, ACC, IDENTITY, TYPE_<type> and OP_<op>.
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require

layout(local_size_x_id = 0) in;
layout(binding = 0) readonly buffer Input { T src[]; };

#define LANE gl_LocalInvocationID.x
#define LANES gl_WorkGroupSize.x
#define GROUP gl_WorkGroupID.x
#define GROUPS gl_NumWorkGroups.x

ACC load(uint i) {
#ifdef TYPE_bf16
    return uintBitsToFloat(uint(src[i]) << 16);
#else
    return ACC(src[i]);
#endif
}

// What element i adds to the result.
ACC term(uint i) {
#if defined(OP_count)
    return ACC(src[i] != T(0));
#elif defined(OP_sumsq)
    return load(i) * load(i);
#else
    return load(i);
#endif
}

ACC combine(ACC a, ACC b) { return COMBINE; }

shared ACC lanes[LANES];

// Gives every lane the fold of the group's values, for any group size.
ACC fold(ACC value) {
    lanes[LANE] = value;
    barrier();
    for (uint width = LANES; width > 1; width = (width + 1) / 2) {
        const uint other = LANE + (width + 1) / 2;
        if (other < width) lanes[LANE] = combine(lanes[LANE], lanes[other]);
        barrier();
    }
    value = lanes[0];
    barrier();
    return value;
}
#line 3 "subgroup.comp"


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
