// Each pass adds the upper half of the float4s onto the lower half, in the input itself.
kernel void reduce(global float4 *cells, uint size) {
    const size_t i = get_global_id(0), kept = ((size_t)size + 1) / 2;
    if (i + kept < size) cells[i] += cells[i + kept];
}
