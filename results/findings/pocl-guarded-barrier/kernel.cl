kernel void k(global const uint *in, global uint *out, local uint *s, int size, int never) {
  size_t l = get_local_id(0), n = get_local_size(0);
  uint a = 0U;
  for (int i = l; i < size; i += n) a += in[get_group_id(0) * size + i];
  if (n > never) {
    s[l] = a;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (l == 0) {
      for (size_t d = 1; d < n; d++) s[0] += s[d];
    }
  }
  if (l == 0) out[get_group_id(0)] = s[0];
}
