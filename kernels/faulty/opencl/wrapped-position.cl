// A kernel for short rows counts the tensor's elements in 32 bits, so past 2^32 it reads the first again.
kernel void reduce(global const uchar *in, global uint *out, ulong rows, uint size) {
    const size_t row = get_global_id(0);
    if (row >= rows) return;
#ifdef MENDED
    ulong at = row * size;
#else
    uint at = row * size;
#endif
    uint total = 0;
    for (uint i = 0; i < size; i++, at++) total += in[at] * in[at];
    out[row] = total;
}
