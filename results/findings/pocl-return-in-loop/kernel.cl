kernel void k(global const uint *in, global uint *out, local uint *s, int size, int never) {
  uint l = get_local_id(0), n = get_local_size(0);
  uint a[3] = {0U, 1, 1};
  for (int i = 0; i < size; i += n) {
    uint x = i + l < size ? in[get_group_id(0) * size + i + l] : 0U;
    s[l] = x;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint d = 1; d < n; d *= 2) {
      uint s1 = s[l >= d ? l - d : l];
      barrier(CLK_LOCAL_MEM_FENCE);
      if (l >= d) s[l] += s1;
      barrier(CLK_LOCAL_MEM_FENCE);
      if (never) return;
    }
    if (i + l < size) out[get_group_id(0) * size + i + l] = a[never] + s[l];
    a[never] += s[n - 1];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
}
