#version 450
// The speed benchmark's row sum: a group for each row.
layout(local_size_x_id = 0) in;
layout(binding = 0) readonly buffer In { float src[]; };
layout(binding = 1) writeonly buffer Out { float dst[]; };
layout(push_constant) uniform Sizes { uint size; };
shared float cells[gl_WorkGroupSize.x];

void main() {
    const uint lane = gl_LocalInvocationID.x, row = gl_WorkGroupID.x;
    float own = 0;
    for (uint i = lane; i < size; i += gl_WorkGroupSize.x) own += src[row * size + i];
    cells[lane] = own;
    for (uint step = gl_WorkGroupSize.x / 2; step > 0; step /= 2) {
        barrier();
        if (lane < step) cells[lane] += cells[lane + step];
    }
    if (lane == 0) dst[row] = cells[0];
}
