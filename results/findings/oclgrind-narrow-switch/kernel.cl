kernel void k(global const uint *in, global uint *out, local uint *s, int size, int never) {
  uint l = get_local_id(0), n = get_local_size(0);
  uint a = 0U;
  {
    int i = l;
    while (i < size) {
      a += in[get_group_id(0) * size + i];
      i += n;
    }
  }
  for (int r = 0; r < never; r++) {
    s[l] = 1;
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  s[l] = a;
  barrier(CLK_LOCAL_MEM_FENCE);
  {
    uint d = 1;
    if (d < n) {
      do {
        uint s1 = s[l >= d ? l - d : l];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (l >= d) s[l] += s1;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (never) return;
        d *= 2;
        if (!(d < n)) break;
      } while (1);
    }
  }
  if (l == 0) out[get_group_id(0)] = s[n - 1];
}
