//! How each API's language spells the parts of a generated kernel.

use crate::model::api::Api;
use crate::model::element::Scalar;
use crate::model::language::Language;
use crate::model::operator::Fold;

pub struct Syntax {
    pub language: Language,
    /// What stands first in the file, given the type of its values.
    pub opening: fn(Scalar) -> String,
    /// The kernel's head, given the type of its values and the declaration of its local memory.
    pub head: fn(acc: &str, local: &str) -> String,
    /// What starts the definition of a function that the kernel calls.
    pub function: &'static str,
    /// The names of the input and of the results.
    pub buffers: [&'static str; 2],
    /// The types that an index may have.
    pub indexes: &'static [&'static str],
    /// The work-item's number in its group, the group's size, and the group's number, for such a type.
    pub ids: fn(index: &str) -> [&'static str; 3],
    /// The work-item's number in the launch and the launch's size, given names for those three.
    pub global_ids: fn([&str; 3], index: &str) -> [String; 2],
    /// The barrier for local memory, and any that order more.
    pub barriers: &'static [&'static str],
    /// What marks an array, and a pointer, as being in local memory.
    pub local_array: &'static str,
    pub local_pointer: &'static str,
    /// Declares `cells` as the local memory that the launch sizes, where that is not an argument.
    pub sized_cells: Option<&'static str>,
    /// The type of a vector of two.
    pub pair: fn(Scalar) -> String,
    /// What stands before and after `min` and `max` in their names for floats.
    pub float_affixes: [&'static str; 2],
    /// Whether it has C's pointers, `goto`, attributes, and conversions that need no cast.
    pub is_c: bool,
    /// Whether `min` and `max` exist for integers of less than 32 bits.
    pub narrow_extremes: bool,
    /// Joins a value to the one at a place, which has the type `acc`.
    pub atomic: fn(Fold, acc: &str, place: &str, value: &str) -> String,
    pub teams: Teams,
}

/// How the work-items of a warp or a sub-group fold their values together.
#[derive(Clone, Copy)]
pub enum Teams {
    /// By a loop of shuffles among 32.
    Shuffles,
    /// By built-in functions, on devices that have them for sub-groups or for whole groups.
    Collectives {
        /// The test for a sub-group's first work-item, its number, and their count.
        ids: [&'static str; 3],
        reduce: fn(Fold) -> String,
    },
}

const OPENCL: Syntax = Syntax {
    language: Language::OpenCl,
    opening: |_| String::new(),
    head: |acc, local| {
        format!(
            "kernel void k(global const {acc} *in, global {acc} *out, {local}, int size, int never)"
        )
    },
    function: "",
    buffers: ["in", "out"],
    indexes: &["uint", "int", "size_t", "ushort"],
    ids: |_| ["get_local_id(0)", "get_local_size(0)", "get_group_id(0)"],
    global_ids: |_, _| ["get_global_id(0)".into(), "get_global_size(0)".into()],
    barriers: &[
        "barrier(CLK_LOCAL_MEM_FENCE)",
        "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)",
    ],
    local_array: "local",
    local_pointer: "local ",
    sized_cells: None,
    pair: |scalar| Language::OpenCl.vector(scalar, 2),
    float_affixes: ["f", ""],
    is_c: true,
    narrow_extremes: true,
    atomic: |fold, _, place, value| format!("atomic_{fold}({place}, {value})"),
    teams: Teams::Collectives {
        ids: ["get_sub_group_local_id() == 0", "get_sub_group_id()", "get_num_sub_groups()"],
        reduce: |fold| format!("sub_group_reduce_{fold}"),
    },
};

const CUDA: Syntax = Syntax {
    language: Language::Cuda,
    opening: |_| String::new(),
    head: |acc, _| {
        format!("extern \"C\" __global__ void k(const {acc} *in, {acc} *out, int size, int never)")
    },
    function: "__device__ ",
    buffers: ["in", "out"],
    indexes: &["unsigned", "int", "size_t", "unsigned short"],
    ids: |_| ["threadIdx.x", "blockDim.x", "blockIdx.x"],
    global_ids: |[l, n, group], _| [format!("{group} * {n} + {l}"), format!("gridDim.x * {n}")],
    barriers: &["__syncthreads()"],
    local_array: "__shared__",
    local_pointer: "",
    // As doubles, so that kernels of any type can declare the same array.
    sized_cells: Some("extern __shared__ double cells[]"),
    pair: |scalar| Language::Cuda.vector(scalar, 2).replace("long", "longlong"),
    float_affixes: ["f", "f"],
    is_c: true,
    narrow_extremes: false,
    atomic: |fold, acc, place, value| {
        format!("atomic{}(({acc} *){place}, {value})", capitalised(fold))
    },
    teams: Teams::Shuffles,
};

const GLSL: Syntax = Syntax {
    language: Language::Glsl,
    opening: |scalar| {
        let acc = Language::Glsl.scalar(scalar);
        let wide =
            ["EXT_shader_explicit_arithmetic_types", "EXT_shader_subgroup_extended_types_int64"];
        let needed = wide
            .into_iter()
            .filter(|_| scalar.bytes() != 4)
            .chain(["KHR_shader_subgroup_arithmetic"]);
        let extensions: String =
            needed.map(|name| format!("#extension GL_{name} : enable\n")).collect();
        format!(
            "#version 450\n{extensions}layout(local_size_x_id = 0) in;\n\
            layout(binding = 0) readonly buffer Input {{ {acc} src[]; }};\n\
            layout(binding = 1) buffer Output {{ {acc} dst[]; }};\n\
            layout(push_constant) uniform Told {{ int size, never; }};\n"
        )
    },
    head: |_, _| "void main()".into(),
    function: "",
    buffers: ["src", "dst"],
    indexes: &["uint", "int"],
    ids: |index| match index {
        "int" => {
            ["int(gl_LocalInvocationID.x)", "int(gl_WorkGroupSize.x)", "int(gl_WorkGroupID.x)"]
        }
        _ => ["gl_LocalInvocationID.x", "gl_WorkGroupSize.x", "gl_WorkGroupID.x"],
    },
    global_ids: |[_, n, _], index| {
        [format!("{index}(gl_GlobalInvocationID.x)"), format!("{index}(gl_NumWorkGroups.x) * {n}")]
    },
    barriers: &["barrier()", "groupMemoryBarrier(), barrier()"],
    local_array: "shared",
    local_pointer: "",
    sized_cells: None,
    pair: |scalar| Language::Glsl.vector(scalar, 2),
    float_affixes: ["", ""],
    is_c: false,
    narrow_extremes: true,
    atomic: |fold, _, place, value| format!("atomic{}({place}[0], {value})", capitalised(fold)),
    teams: Teams::Collectives {
        ids: ["subgroupElect()", "gl_SubgroupID", "gl_NumSubgroups"],
        reduce: |fold| format!("subgroup{}", capitalised(fold)),
    },
};

fn capitalised(fold: Fold) -> String {
    let word = fold.to_string();
    word[..1].to_uppercase() + &word[1..]
}

impl Syntax {
    pub fn of(api: Api) -> &'static Self {
        match api {
            Api::OpenCl => &OPENCL,
            Api::Cuda => &CUDA,
            Api::Vulkan => &GLSL,
            Api::Host => unreachable!("a target with kernels has a device"),
        }
    }

    /// The condition that an integer is not zero.
    pub fn truth(&self, integer: &str) -> String {
        if self.is_c { integer.into() } else { format!("bool({integer})") }
    }
}
