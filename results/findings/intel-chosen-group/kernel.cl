#line 1 "census.cl"
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable

// From OpenCL C 2.0 on, a runtime that chooses the groups may make the last one smaller.
#if __OPENCL_C_VERSION__ >= 200
#define PITCH get_enqueued_local_size(0)
#else
#define PITCH get_local_size(0)
#endif

// The sum of i + 1 for `count` values of i from `first` on.
ulong span(ulong first, ulong count) { return count * first + count * (count + 1) / 2; }

kernel void census(volatile global ulong *out, ulong size) {
    if (get_local_id(0) > 0) return;
    const ulong group = get_group_id(0), width = get_local_size(0);
    ulong total = span(group * PITCH, width);
    // Take back what the padding of the last group adds, and no more than that.
    const ulong end = min((ulong)get_global_size(0), size + width);
    if (group == 0 && end > size) total -= span(size, end - size);
    atom_add(out + group % 64, total); // 64 cells keep the groups from queueing on one
}
