//! The programming interfaces that a target can use, and a table of what differs between them.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::language::Language;
use super::sanitizer::Sanitizer;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[derive(Display, VariantArray, Serialize, Deserialize)]
pub enum Api {
    #[strum(to_string = "OpenCL")]
    OpenCl,
    #[strum(to_string = "CUDA")]
    Cuda,
    Vulkan,
    /// No kernel at all: a library that uses no device.
    #[default]
    #[strum(to_string = "host")]
    Host,
}

/// How an interface behaves, as far as code outside its back end must know.
pub struct Dialect {
    /// Its name in target files and in an adapter's handshake.
    pub word: &'static str,
    /// Whether it has devices of its own to look for.
    pub has_devices: bool,
    /// What to do when it has none.
    pub advice: &'static str,
    /// The variables that make its loader take the implementation that `--runtime` names.
    pub runtime_variables: &'static [&'static str],
    pub has_probes: bool,
    /// The languages of its kernels, the usual one first.
    pub languages: &'static [Language],
    /// Whether kernels are C++, with templates and namespaces, and not C.
    pub is_cpp: bool,
    /// The word that marks a function as a kernel.
    pub kernel_mark: &'static str,
    /// Macros under which a source can be read without its compiler, spelled as CUDA so that one
    /// grammar serves.
    pub parsing_macros: &'static str,
    /// Whether a vector of three components takes the room of four.
    pub pads_three: bool,
    /// The build option that turns optimisation off.
    pub no_optimisation: &'static str,
    /// The modelled time of one build, given how many run side by side.
    pub build_seconds: f64,
    /// The modelled time of a build that runs alone, as those of a failure's study mostly do.
    pub lone_build_seconds: f64,
    /// How many builds a round may ask for.
    pub parallel_builds: usize,
    /// Whether the builds of one process wait for one another, as NVRTC's do for a third of their time.
    pub locks_builds: bool,
    /// The least time that the watchdog allows a build.
    pub build_timeout: Duration,
    /// How long a library's first call of a kind may compile before the watchdog for a hang starts.
    pub jit_timeout: Duration,
    /// How many rounds a worker may run side by side.
    pub streams: u64,
    /// Whether an error makes every later call in that process fail too.
    pub sticky_errors: bool,
    /// Whether local memory can be passed as an argument.
    pub local_arguments: bool,
    /// The keys of a launch that mean nothing in it.
    pub foreign_keys: &'static [&'static str],
    /// Whether buffers are bound by number and scalars pushed, apart from each other. A kernel is then
    /// a shader, which is specialised by constants and for a subgroup size.
    pub binds_buffers: bool,
    /// Whether a zero's sign is kept by default.
    pub signed_zeros: bool,
    /// Whether plain device memory can be passed from any offset on.
    pub pointer_offsets: bool,
    /// Whether a launch counts work-items and may leave the group size to the runtime. Otherwise it
    /// counts groups.
    pub counts_items: bool,
    /// Whether an adapter's process can open the device's memory, and so take cases in batches.
    pub shares_memory: bool,
    /// The tools of `--sanitize`.
    pub sanitizers: &'static [Sanitizer],
    /// Whether those run on a simulated device, and not on the real one.
    pub simulated_sanitizers: bool,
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
    /// The one group size that a kernel takes.
    pub required_wg: &'static str,
}

const OPENCL: Dialect = Dialect {
    word: "opencl",
    has_devices: true,
    advice: "For OpenCL, install a runtime: PoCL runs on any CPU (`sudo apt install \
        pocl-opencl-icd` on Debian and Ubuntu).",
    runtime_variables: &["OCL_ICD_VENDORS"],
    has_probes: true,
    languages: &[Language::OpenCl],
    is_cpp: false,
    kernel_mark: "__kernel",
    parsing_macros: "__OPENCL_VERSION__=120 __OPENCL_C_VERSION__=120 cl_khr_fp64 \
        kernel=__global__ __kernel=__global__ local=__shared__ __local=__shared__ constant=const \
        __constant=const global= __global= private= __private= read_only= __read_only= \
        write_only= __write_only=",
    pads_three: true,
    no_optimisation: "-cl-opt-disable",
    build_seconds: 0.25,
    lone_build_seconds: 0.25,
    parallel_builds: 1,
    locks_builds: true,
    build_timeout: Duration::ZERO,
    // Less than a search allows a build, or a hang would pass for a slow build.
    jit_timeout: Duration::from_secs(25),
    streams: 1,
    sticky_errors: false,
    local_arguments: true,
    foreign_keys: &["shared", "constants"],
    binds_buffers: false,
    signed_zeros: true,
    pointer_offsets: false,
    counts_items: true,
    shares_memory: false,
    sanitizers: &[Sanitizer::Oclgrind, Sanitizer::OclgrindValues],
    simulated_sanitizers: true,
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
        required_wg: "CL_KERNEL_COMPILE_WORK_GROUP_SIZE",
    },
};

const CUDA: Dialect = Dialect {
    word: "cuda",
    has_devices: true,
    advice: "A CUDA library or function needs an NVIDIA GPU with its driver, and a kernel only a compiler. Other GPUs, such as AMD's under ROCm, are \
        tested through OpenCL or a Python function.",
    runtime_variables: &[],
    has_probes: true,
    languages: &[Language::Cuda],
    is_cpp: true,
    kernel_mark: "__global__",
    parsing_macros: "__CUDACC__ __NVCC__ __CUDA_ARCH__=900 CUDART_VERSION=12080 \
        __CUDACC_VER_MAJOR__=12 __launch_bounds__(...)= __align__(...)= __cluster_dims__(...)= \
        __maxnreg__(...)= __forceinline__= __noinline__= __host__= __device__= __grid_constant__=",
    pads_three: false,
    no_optimisation: "-G",
    build_seconds: 0.03,
    lone_build_seconds: 0.24,
    parallel_builds: 8,
    locks_builds: true,
    // nvcc takes minutes over a file that instantiates many templates.
    build_timeout: Duration::from_secs(600),
    jit_timeout: Duration::from_secs(60),
    // Each spends most of its time on lowering, filling, reading and judging.
    streams: 6,
    sticky_errors: true,
    local_arguments: false,
    foreign_keys: &["items", "constants"],
    binds_buffers: false,
    signed_zeros: true,
    pointer_offsets: true,
    counts_items: false,
    shares_memory: true,
    sanitizers: &[
        Sanitizer::Memcheck,
        Sanitizer::Racecheck,
        Sanitizer::Initcheck,
        Sanitizer::Synccheck,
    ],
    simulated_sanitizers: false,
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
        required_wg: ".reqntid",
    },
};

const VULKAN: Dialect = Dialect {
    word: "vulkan",
    has_devices: true,
    advice: "For Vulkan, install the loader and a driver: lavapipe runs on any CPU (`sudo apt install \
        libvulkan1 mesa-vulkan-drivers` on Debian and Ubuntu).",
    runtime_variables: &["VK_DRIVER_FILES", "VK_ICD_FILENAMES"],
    has_probes: false,
    languages: &[Language::Glsl, Language::Wgsl, Language::SpirV],
    is_cpp: false,
    kernel_mark: "compute",
    parsing_macros: "",
    pads_three: true,
    no_optimisation: "-O0",
    build_seconds: 0.04,
    // Most make only a new pipeline, for another group size or subgroup size.
    lone_build_seconds: 0.08,
    parallel_builds: 8,
    locks_builds: false,
    build_timeout: Duration::from_secs(120),
    jit_timeout: Duration::from_secs(60),
    streams: 4,
    sticky_errors: true,
    local_arguments: false,
    foreign_keys: &["items", "shared"],
    binds_buffers: true,
    signed_zeros: false,
    pointer_offsets: false,
    counts_items: false,
    shares_memory: false,
    sanitizers: &[Sanitizer::Validation],
    simulated_sanitizers: false,
    tracks_unwritten: false,
    limits: LimitNames {
        wg: "maxComputeWorkGroupInvocations",
        block: "maxComputeWorkGroupSize",
        grid: "maxComputeWorkGroupCount",
        local: "maxComputeSharedMemorySize",
        static_local: "maxComputeSharedMemorySize",
        allocation: "maxStorageBufferRange",
        global: "the size of the device's heap",
        kernel_wg: "the shader's local size",
        required_wg: "the shader's local size",
    },
};

const HOST: Dialect = Dialect {
    word: "none",
    has_devices: false,
    runtime_variables: &[],
    has_probes: false,
    languages: &[],
    shares_memory: true,
    sanitizers: &[],
    simulated_sanitizers: false,
    jit_timeout: Duration::ZERO,
    pointer_offsets: true,
    streams: 4,
    ..OPENCL
};

impl Api {
    /// Those that have devices.
    pub fn with_devices() -> Vec<Self> {
        Self::VARIANTS.iter().copied().filter(|api| api.dialect().has_devices).collect()
    }

    /// The one that a target file or a handshake names.
    pub fn of_word(word: &str) -> Option<Self> {
        Self::VARIANTS.iter().copied().find(|api| api.dialect().word == word)
    }

    /// The one of which `--runtime` names an implementation, by this file or folder.
    pub fn of_runtime(icd: &str) -> Self {
        if icd.ends_with(".json") { Self::Vulkan } else { Self::OpenCl }
    }

    pub const fn dialect(self) -> &'static Dialect {
        match self {
            Self::OpenCl => &OPENCL,
            Self::Cuda => &CUDA,
            Self::Vulkan => &VULKAN,
            Self::Host => &HOST,
        }
    }
}
