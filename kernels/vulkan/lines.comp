#version 450
#include "fold.glsl"

layout(binding = 1) writeonly buffer Output { ACC dst[]; };
layout(binding = 2) readonly buffer Bounds { uint offsets[]; };
layout(push_constant) uniform Shape { uint rows, size, inner, pitch, step; };

void by_group() {
    for (uint row = GROUP; row < rows; row += GROUPS) {
        ACC value = IDENTITY;
        for (uint i = LANE; i < size; i += LANES) value = combine(value, term(row * pitch + i * step));
        value = fold(value);
        if (LANE == 0) dst[row] = value;
    }
}

void along_axis() {
    for (uint line = gl_GlobalInvocationID.x; line < rows * inner; line += GROUPS * LANES) {
        ACC value = IDENTITY;
        for (uint i = 0; i < size; i++) value = combine(value, term(line / inner * pitch + i * step + line % inner));
        dst[line] = value;
    }
}

void segments() {
    for (uint row = GROUP; row < rows; row += GROUPS) {
        ACC value = IDENTITY;
        for (uint i = offsets[row] + LANE; i < offsets[row + 1]; i += LANES) value = combine(value, term(i));
        value = fold(value);
        if (LANE == 0) dst[row] = value;
    }
}

// A group's width at a time, with the total so far in `carry`.
void scan() {
    for (uint row = GROUP; row < rows; row += GROUPS) {
        ACC carry = IDENTITY;
        for (uint first = 0; first < size; first += LANES) {
            const uint i = first + LANE;
            ACC value = i < size ? term(row * pitch + i * step) : IDENTITY;
            for (uint reach = 1; reach < LANES; reach *= 2) {
                lanes[LANE] = value;
                barrier();
                if (LANE >= reach) value = combine(lanes[LANE - reach], value);
                barrier();
            }
            lanes[LANE] = value = combine(carry, value);
            if (i < size) dst[row * pitch + i * step] = value;
            barrier();
            carry = lanes[LANES - 1];
            barrier();
        }
    }
}
