// The build defines the type T, IDENTITY and `combine`.
override LANES: u32;

struct Shape { rows: u32, size: u32, pitch: u32 }

@group(0) @binding(0) var<storage, read> src: array<T>;
@group(0) @binding(1) var<storage, read_write> dst: array<T>;
@group(0) @binding(2) var<uniform> shape: Shape;

var<workgroup> lanes: array<T, LANES>;

@compute @workgroup_size(LANES)
fn main(
    @builtin(local_invocation_index) lane: u32,
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
) {
    for (var row = group.x; row < shape.rows; row += groups.x) {
        var value = IDENTITY;
        for (var i = lane; i < shape.size; i += LANES) { value = combine(value, src[row * shape.pitch + i]); }
        lanes[lane] = value;
        workgroupBarrier();
        for (var width = LANES; width > 1; width = (width + 1) / 2) {
            let other = lane + (width + 1) / 2;
            if other < width { lanes[lane] = combine(lanes[lane], lanes[other]); }
            workgroupBarrier();
        }
        if lane == 0 { dst[row] = lanes[0]; }
    }
}
