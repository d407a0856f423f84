#version 450
#extension GL_KHR_shader_subgroup_arithmetic : enable
layout(local_size_x_id = 0) in;
layout(binding = 0) readonly buffer Input { uint src[]; };
layout(binding = 1) buffer Output { uint dst[]; };
layout(push_constant) uniform Told { int size, never; };
shared uint s[gl_WorkGroupSize.x];
void fold(uint a, int never) {
  uint l = gl_LocalInvocationID.x, n = gl_WorkGroupSize.x;
  if (bool(never)) s[l] = uint(1);
  s[l] = a;
  barrier();
  for (uint d = 1; d < n; d *= 2) {
    uint s1 = s[l >= d ? l - d : l];
    barrier();
    if (l >= d) s[l] += s1;
    barrier();
  }
}
void main() {
  uint l = gl_LocalInvocationID.x, n = gl_WorkGroupSize.x;
  uint a[3] = {0U, uint(1), uint(1)};
  for (uint i = l; i < size; i += n) {
    a[never] += src[gl_WorkGroupID.x * size + i];
    if (bool(never)) break;
  }
  if (!bool(never)) fold(a[never], never);
  if (l == 0) dst[gl_WorkGroupID.x] = s[n - 1];
}
