void fold(local uint *s, uint a, int never) {
  uint l = get_local_id(0), n = get_local_size(0);
  s[l] = a;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (l == 0) {
    for (uint d = 1; d < n; d++) s[0] += s[d];
  }
}
kernel void k(global const uint *in, global uint *out, local uint *s, int size, int never) {
  uint l = get_local_id(0), n = get_local_size(0);
  uint a = 0U;
  for (int i = l; i < size; i += 2 * n) {
    a += in[get_group_id(0) * size + i];
    if (i + n < size) a += in[get_group_id(0) * size + i + n];
    if (never) break;
  }
  if (never) return;
  fold(s, a, never);
  if (l == 0) out[get_group_id(0)] = s[0];
}
