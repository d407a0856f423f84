// require: pow2(wg)
kernel void k(global const ushort *in, global ushort *out, local ushort *unused, int size, int never) {
  ushort l = get_local_id(0), n = get_local_size(0);
  local ushort s[256];
  ushort a = 65535;
  for (int i = l; i < size; i += n) a = in[get_group_id(0) * size + i] < a ? in[get_group_id(0) * size + i] : a;
  s[l] = a;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (ushort d = n / 2; d > 0; d /= 2) {
    if (l < d) s[l] = s[l + d] < s[l] ? s[l + d] : s[l];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  if (l == 0) out[get_group_id(0)] = s[0];
}
