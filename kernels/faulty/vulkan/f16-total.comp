#version 450
// The sum of halves is kept in a half.
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_EXT_shader_16bit_storage : require
layout(local_size_x_id = 0) in;
layout(binding = 0) readonly buffer Input { float16_t src[]; };
layout(binding = 1) writeonly buffer Output { float dst[]; };
layout(push_constant) uniform Shape { uint rows, size; };

void main() {
    const uint row = gl_GlobalInvocationID.x;
    if (row >= rows) return;
#ifdef MENDED
    float sum = 0;
#else
    float16_t sum = 0.0hf;
#endif
    for (uint i = 0; i < size; i++) sum += src[row * size + i];
    dst[row] = sum;
}
