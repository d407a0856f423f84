kernel void k(global const char *in, global char *out, local char *s, int size, int never) {
  uint l = get_local_id(0), n = get_local_size(0);
  char a[3] = {0, 1, 1};
  for (int i = get_global_id(0); i < size; i += get_global_size(0)) a[never] += in[i];
  s[l] = a[never];
  barrier(CLK_LOCAL_MEM_FENCE);
  if (l == 0) {
    for (uint d = 1; d < n; d++) s[0] += s[d];
  }
  if (l == 0) out[get_group_id(0)] = s[0];
}
