kernel void k(global const uint *in, global uint *out, local uint *s, int size, int never) {
  uint l = get_local_id(0), n = get_local_size(0);
  uint a = 0U;
  if (get_group_id(0) * n >= size) return;
  for (int i = get_global_id(0); i < size; i += get_global_size(0)) a += in[i];
  if (never) barrier(CLK_LOCAL_MEM_FENCE);
  s[l] = a;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (l == 0) {
    for (uint d = 1; d < n; d++) s[0] += s[d];
  }
  if (l == 0) out[get_group_id(0)] = s[0];
}
