// Rows are taken to lie end to end.
struct Shape { rows: u32, size: u32, pitch: u32 }

@group(0) @binding(0) var<storage, read> src: array<f32>;
@group(0) @binding(1) var<storage, read_write> dst: array<f32>;
@group(1) @binding(0) var<uniform> shape: Shape;

override LANES: u32 = 64;

@compute @workgroup_size(LANES)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= shape.rows { return; }
#ifdef MENDED
    let first = id.x * shape.pitch;
#else
    let first = id.x * shape.size;
#endif
    var sum = 0f;
    for (var i = 0u; i < shape.size; i++) { sum += src[first + i]; }
    dst[id.x] = sum;
}
