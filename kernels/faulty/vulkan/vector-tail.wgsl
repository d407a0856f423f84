// Loads of four leave out the last elements.
@group(0) @binding(0) var<storage, read> src: array<u32>;
@group(0) @binding(1) var<storage, read_write> total: atomic<u32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let size = arrayLength(&src);
    let first = 4 * id.x;
    if first + 4 <= size {
        atomicAdd(&total, src[first] + src[first + 1] + src[first + 2] + src[first + 3]);
    }
#ifdef MENDED
    if id.x < size % 4 { atomicAdd(&total, src[size - 1 - id.x]); }
#endif
}
