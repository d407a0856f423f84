//! How each API's language spells the parts of a generated kernel.

use crate::model::api::Api;
use crate::model::element::Scalar;
use crate::model::operator::Fold;

pub struct Language {
    /// The kernel's head, given the type of its values and the declaration of its local memory.
    pub head: fn(acc: &str, local: &str) -> String,
    /// What starts the definition of a function that the kernel calls.
    pub function: &'static str,
    /// The work-item's number in its group, the group's size, and the group's number.
    pub ids: [&'static str; 3],
    /// The work-item's number in the launch and the launch's size, given names for those three.
    pub global_ids: fn([&str; 3]) -> [String; 2],
    /// The barrier for local memory, and any that order more.
    pub barriers: &'static [&'static str],
    /// What marks an array, and a pointer, as being in local memory.
    pub local_array: &'static str,
    pub local_pointer: &'static str,
    /// Declares `cells` as the local memory that the launch sizes, where that is not an argument.
    pub sized_cells: Option<&'static str>,
    /// The type of a vector of two.
    pub pair: fn(Scalar) -> String,
    /// The end of the names of `fmin` and `fmax` for a float.
    pub float_suffix: &'static str,
    /// Whether `min` and `max` exist for integers of less than 32 bits.
    pub narrow_extremes: bool,
    /// Joins a value to the one at a place, which has the type `acc`.
    pub atomic: fn(Fold, acc: &str, place: &str, value: &str) -> String,
    pub teams: Teams,
}

/// How the work-items of a warp or a sub-group fold their values together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Teams {
    /// By a loop of shuffles among 32.
    Shuffles,
    /// By built-in functions, on devices that have them for sub-groups or for whole groups.
    Collectives,
}

const OPENCL: Language = Language {
    head: |acc, local| {
        format!(
            "kernel void k(global const {acc} *in, global {acc} *out, {local}, int size, int never)"
        )
    },
    function: "",
    ids: ["get_local_id(0)", "get_local_size(0)", "get_group_id(0)"],
    global_ids: |_| ["get_global_id(0)".into(), "get_global_size(0)".into()],
    barriers: &[
        "barrier(CLK_LOCAL_MEM_FENCE)",
        "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)",
    ],
    local_array: "local",
    local_pointer: "local ",
    sized_cells: None,
    pair: |scalar| format!("{}2", scalar.vector_stem()),
    float_suffix: "",
    narrow_extremes: true,
    atomic: |fold, _, place, value| format!("atomic_{fold}({place}, {value})"),
    teams: Teams::Collectives,
};

const CUDA: Language = Language {
    head: |acc, _| {
        format!("extern \"C\" __global__ void k(const {acc} *in, {acc} *out, int size, int never)")
    },
    function: "__device__ ",
    ids: ["threadIdx.x", "blockDim.x", "blockIdx.x"],
    global_ids: |[l, n, group]| [format!("{group} * {n} + {l}"), format!("gridDim.x * {n}")],
    barriers: &["__syncthreads()"],
    local_array: "__shared__",
    local_pointer: "",
    // As doubles, so that kernels of any type can declare the same array.
    sized_cells: Some("extern __shared__ double cells[]"),
    pair: |scalar| format!("{}2", scalar.vector_stem().replace("long", "longlong")),
    float_suffix: "f",
    narrow_extremes: false,
    atomic: |fold, acc, place, value| {
        let word = fold.to_string();
        format!("atomic{}{}(({acc} *){place}, {value})", word[..1].to_uppercase(), &word[1..])
    },
    teams: Teams::Shuffles,
};

impl Language {
    pub fn of(api: Api) -> &'static Self {
        match api {
            Api::OpenCl => &OPENCL,
            Api::Cuda => &CUDA,
            Api::Host => unreachable!("a target with kernels has a device"),
        }
    }
}
