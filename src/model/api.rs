//! The programming interfaces that a target can use, and all that differs between them.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::Display;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, Serialize, Deserialize)]
pub enum Api {
    #[strum(to_string = "OpenCL")]
    OpenCl,
    #[strum(to_string = "CUDA")]
    Cuda,
    /// No kernel at all: a library that uses no device.
    #[strum(to_string = "host")]
    Host,
}

/// How an interface behaves, as far as code outside its back end must know.
pub struct Conventions {
    /// Its name in target files and in an adapter's handshake.
    pub word: &'static str,
    /// The build option that turns optimisation off.
    pub no_optimisation: &'static str,
    /// A float infinity that needs no header.
    pub infinity: &'static str,
    /// The suffix of a 64-bit integer constant.
    pub long_suffix: &'static str,
    /// The modelled time of one build, given how many run side by side.
    pub build_seconds: f64,
    /// How many builds a round may ask for.
    pub parallel_builds: usize,
    /// The least time that the watchdog allows a build.
    pub build_timeout: Duration,
    /// How long a library's first call of a kind may compile before the watchdog for a hang starts.
    pub jit_timeout: Duration,
    /// How many rounds a worker may run side by side.
    pub streams: u64,
    /// Whether an error makes every later call in that process fail too.
    pub sticky_errors: bool,
    /// Whether local memory is passed as an argument, and not sized at the launch.
    pub local_arguments: bool,
    /// Whether plain device memory can be passed from any offset on.
    pub pointer_offsets: bool,
    /// Whether a launch counts work-items and may leave the group size to the runtime. Otherwise it
    /// counts groups.
    pub counts_items: bool,
    /// Whether the sanitizer reports reads of global memory that was never written.
    pub tracks_unwritten: bool,
    pub limits: LimitNames,
}

/// The queries that report each limit.
pub struct LimitNames {
    pub wg: &'static str,
    pub block: &'static str,
    pub grid: &'static str,
    pub local: &'static str,
    /// Local memory that a kernel declares itself.
    pub static_local: &'static str,
    pub allocation: &'static str,
    pub global: &'static str,
    pub kernel_wg: &'static str,
}

const OPENCL: Conventions = Conventions {
    word: "opencl",
    no_optimisation: "-cl-opt-disable",
    infinity: "INFINITY",
    long_suffix: "L",
    build_seconds: 0.25,
    parallel_builds: 1,
    build_timeout: Duration::ZERO,
    // Less than a search allows a build, or a hang would pass for a slow build.
    jit_timeout: Duration::from_secs(25),
    streams: 1,
    sticky_errors: false,
    local_arguments: true,
    pointer_offsets: false,
    counts_items: true,
    // Oclgrind gives such memory zeros.
    tracks_unwritten: false,
    limits: LimitNames {
        wg: "CL_DEVICE_MAX_WORK_GROUP_SIZE",
        block: "CL_DEVICE_MAX_WORK_ITEM_SIZES",
        grid: "the global size that CL_DEVICE_ADDRESS_BITS allows",
        local: "CL_DEVICE_LOCAL_MEM_SIZE",
        static_local: "CL_DEVICE_LOCAL_MEM_SIZE",
        allocation: "CL_DEVICE_MAX_MEM_ALLOC_SIZE",
        global: "CL_DEVICE_GLOBAL_MEM_SIZE",
        kernel_wg: "CL_KERNEL_WORK_GROUP_SIZE",
    },
};

const CUDA: Conventions = Conventions {
    word: "cuda",
    no_optimisation: "-G",
    infinity: "__int_as_float(0x7f800000)",
    long_suffix: "LL",
    build_seconds: 0.03,
    parallel_builds: 8,
    // nvcc takes minutes over a file that instantiates many templates.
    build_timeout: Duration::from_secs(600),
    jit_timeout: Duration::from_secs(60),
    // While one stream launches, three more are enough to lower, fill, read and judge.
    streams: 4,
    sticky_errors: true,
    local_arguments: false,
    pointer_offsets: true,
    counts_items: false,
    tracks_unwritten: true,
    limits: LimitNames {
        wg: "CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK",
        block: "CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM",
        grid: "CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM",
        local: "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
        static_local: "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK",
        allocation: "cuDeviceTotalMem",
        global: "cuDeviceTotalMem",
        kernel_wg: "CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK",
    },
};

const HOST: Conventions = Conventions {
    word: "none",
    long_suffix: "",
    jit_timeout: Duration::ZERO,
    pointer_offsets: true,
    ..OPENCL
};

impl Api {
    pub const fn conventions(self) -> &'static Conventions {
        match self {
            Self::OpenCl => &OPENCL,
            Self::Cuda => &CUDA,
            Self::Host => &HOST,
        }
    }
}
