// What these shaders share: a row of floats for each group.
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_shuffle : require
layout(local_size_x_id = 0) in;
layout(binding = 0) readonly buffer Input { float src[]; };
layout(binding = 1) buffer Output { float dst[]; };
layout(push_constant) uniform Shape { uint size; };

#define LANE gl_LocalInvocationID.x
#define LANES gl_WorkGroupSize.x
#define ROW gl_WorkGroupID.x

shared float lanes[LANES];

// The sum of this lane's share of the row.
float share() {
    float sum = 0;
    for (uint i = LANE; i < size; i += LANES) sum += src[ROW * size + i];
    return sum;
}

// Gives every lane the sum of the group's values, or else the largest.
float fold(float value, bool adds) {
    lanes[LANE] = value;
    barrier();
    for (uint width = LANES; width > 1; width = (width + 1) / 2) {
        const uint other = LANE + (width + 1) / 2;
        if (other < width) lanes[LANE] = adds ? lanes[LANE] + lanes[other] : max(lanes[LANE], lanes[other]);
        barrier();
    }
    value = lanes[0];
    barrier();
    return value;
}
