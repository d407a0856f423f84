//! Learns which of lavapipe's known shortcomings a driver has, so that no shader is blamed for them.

use super::Vulkan;
use super::shader::Shader;
use crate::backend::runtime::{Bound, Runtime};
use crate::model::case::Memory;
use crate::model::element::Scalar;
use crate::model::language::Language;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::plan::{Geometry, Kernel};

/// Mesa 22.3 has both, and 26.2 neither.
#[derive(Clone, Copy, Default)]
pub struct Quirks {
    pub limits_loops: bool,
    /// Whether a subgroup that is not full is left out of the count and the numbering of subgroups.
    miscounts_subgroups: bool,
}

/// Its last subgroup has one invocation, whatever their size.
const WG: u64 = 17;
const PROBE: &str = "
    @group(0) @binding(0) var<storage, read_write> cells: array<u32, 2>;
    @compute @workgroup_size(17)
    fn main(@builtin(local_invocation_index) lane: u32, @builtin(num_subgroups) count: u32, @builtin(subgroup_size) size: u32) {
        if lane > 0 { return; }
        var word = size;
        for (var step = 0u; step < 70000; step++) { word = word * word + step; }
        cells = array(count * size, word);
    }";

impl Quirks {
    /// Those under which the probe runs.
    pub const WATCHFUL: Self = Self { limits_loops: true, miscounts_subgroups: false };

    pub fn probe(runtime: &mut Vulkan) -> Result<Self, Outcome> {
        let kernel = Kernel::new(Language::Wgsl, PROBE.into(), Vec::new(), "main".into());
        let built = runtime.build(&[&kernel], &|_| {}).remove(0);
        let built = built.map_err(|it| Outcome::because(Verdict::ApiError, it.reason("main")))?;
        let block = &runtime.allocate(8, Memory::Buffer)?;
        let cells = Bound::Window { block, at: 0, bytes: 8, skip: 0, usable: None };
        runtime.launch(&built.function, &Geometry::linear(1, WG), 0, &[cells], Some(0))?;
        let limits_loops = !runtime.finish(&|_| {})?.is_empty();
        let counted = runtime.map(block, 4, |bytes| Scalar::U32.read(bytes))?;
        Ok(Self { limits_loops, miscounts_subgroups: counted < WG })
    }

    pub fn admit(self, shader: &Shader, subgroup: Option<u64>) -> Result<(), Outcome> {
        let [x, y, z] = shader.block;
        let is_misled = shader.counts_subgroups || shader.numbers_subgroups && y * z > 1;
        if self.miscounts_subgroups
            && is_misled
            && subgroup.is_some_and(|size| !x.is_multiple_of(size))
        {
            return Err(Outcome::because(
                Verdict::Unsupported,
                "this lavapipe miscounts subgroups that are not full",
            ));
        }
        Ok(())
    }
}
