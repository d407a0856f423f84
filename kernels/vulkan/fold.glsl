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

#ifdef TYPE_bf16
#define ELEMENT(i) uintBitsToFloat(uint(src[i]) << 16)
#else
#define ELEMENT(i) src[i]
#endif

ACC load(uint i) { return ACC(ELEMENT(i)); }

// What element i adds to the result.
ACC term(uint i) {
#if defined(OP_count)
    return ACC(ELEMENT(i) != T(0));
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
