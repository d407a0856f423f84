//! The programming interfaces that a target can use, and a table of what differs between them.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::element::{Element, Scalar};
use super::sanitizer::Sanitizer;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[derive(Display, VariantArray, Serialize, Deserialize)]
pub enum Api {
    #[strum(to_string = "OpenCL")]
    OpenCl,
    #[strum(to_string = "CUDA")]
    Cuda,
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
    /// Whether `--runtime` can name further implementations of it.
    pub named_runtimes: bool,
    /// The extensions of its source files, the usual one first.
    pub extensions: &'static [&'static str],
    /// Whether kernels are C++, with templates and namespaces, and not C.
    pub is_cpp: bool,
    /// The word that marks a function as a kernel.
    pub kernel_mark: &'static str,
    /// Macros under which a source can be read without its compiler, spelled as CUDA so that one
    /// grammar serves.
    pub parsing_macros: &'static str,
    /// A scalar's name in a kernel.
    pub type_name: fn(Scalar) -> &'static str,
    /// Whether a vector of three components takes the room of four.
    pub pads_three: bool,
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
}

const OPENCL: Dialect = Dialect {
    word: "opencl",
    has_devices: true,
    advice: "For OpenCL, install a runtime: PoCL runs on any CPU (`sudo apt install \
        pocl-opencl-icd` on Debian and Ubuntu).",
    named_runtimes: true,
    extensions: &["cl"],
    is_cpp: false,
    kernel_mark: "__kernel",
    parsing_macros: "__OPENCL_VERSION__=120 __OPENCL_C_VERSION__=120 cl_khr_fp64 \
        kernel=__global__ __kernel=__global__ local=__shared__ __local=__shared__ constant=const \
        __constant=const global= __global= private= __private= read_only= __read_only= \
        write_only= __write_only=",
    type_name: opencl_type,
    pads_three: true,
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
    },
};

const CUDA: Dialect = Dialect {
    word: "cuda",
    has_devices: true,
    advice: "A CUDA library or function needs an NVIDIA GPU with its driver, and a kernel only a compiler. Other GPUs, such as AMD's under ROCm, are \
        tested through OpenCL or a Python function.",
    named_runtimes: false,
    extensions: &["cu", "cuh"],
    is_cpp: true,
    kernel_mark: "__global__",
    parsing_macros: "__CUDACC__ __NVCC__ __CUDA_ARCH__=900 CUDART_VERSION=12080 \
        __CUDACC_VER_MAJOR__=12 __launch_bounds__(...)= __align__(...)= __cluster_dims__(...)= \
        __maxnreg__(...)= __forceinline__= __noinline__= __host__= __device__= __grid_constant__=",
    type_name: cuda_type,
    pads_three: false,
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
    },
};

const HOST: Dialect = Dialect {
    word: "none",
    has_devices: false,
    named_runtimes: false,
    extensions: &[],
    type_name: cuda_type,
    pads_three: false,
    long_suffix: "",
    shares_memory: true,
    sanitizers: &[],
    simulated_sanitizers: false,
    jit_timeout: Duration::ZERO,
    pointer_offsets: true,
    ..OPENCL
};

fn opencl_type(scalar: Scalar) -> &'static str {
    match scalar {
        Scalar::I8 => "char",
        Scalar::U8 | Scalar::Bool | Scalar::F8E4M3 | Scalar::F8E5M2 => "uchar",
        Scalar::I16 => "short",
        Scalar::U16 | Scalar::Bf16 => "ushort",
        Scalar::I32 => "int",
        Scalar::U32 => "uint",
        Scalar::I64 => "long",
        Scalar::U64 => "ulong",
        Scalar::F16 => "half",
        Scalar::F32 => "float",
        Scalar::F64 => "double",
    }
}

/// The starts of the names of CUDA's narrow floats, and their headers.
pub const CUDA_FLOAT_HEADERS: [(&str, &str); 3] =
    [("__half", "cuda_fp16.h"), ("__nv_bfloat16", "cuda_bf16.h"), ("__nv_fp8", "cuda_fp8.h")];

fn cuda_type(scalar: Scalar) -> &'static str {
    match scalar {
        Scalar::I8 => "signed char",
        Scalar::U8 => "unsigned char",
        Scalar::U16 => "unsigned short",
        Scalar::U32 => "unsigned",
        Scalar::I64 => "long long",
        Scalar::U64 => "unsigned long long",
        Scalar::F16 => "__half",
        Scalar::Bf16 => "__nv_bfloat16",
        Scalar::F8E4M3 => "__nv_fp8_e4m3",
        Scalar::F8E5M2 => "__nv_fp8_e5m2",
        Scalar::Bool => "bool",
        Scalar::I16 | Scalar::I32 | Scalar::F32 | Scalar::F64 => opencl_type(scalar),
    }
}

impl Api {
    /// Those that have devices.
    pub fn with_devices() -> Vec<Self> {
        Self::VARIANTS.iter().copied().filter(|api| api.dialect().has_devices).collect()
    }

    /// The one that a target file or a handshake names.
    pub fn of_word(word: &str) -> Option<Self> {
        Self::VARIANTS.iter().copied().find(|api| api.dialect().word == word)
    }

    /// The interface of some kernel files, by their extensions. OpenCL sources go by many, so it
    /// has those that no other claims.
    pub fn of_sources(files: &[impl AsRef<Path>]) -> Self {
        let extensions = files.iter().filter_map(|file| file.as_ref().extension());
        let claims = |api: &Self| {
            let own = api.dialect().extensions;
            extensions.clone().any(|it| own.iter().any(|own| it.eq_ignore_ascii_case(own)))
        };
        let mut others = Self::VARIANTS.iter().copied().filter(|&api| api != Self::OpenCl);
        others.find(claims).unwrap_or(Self::OpenCl)
    }

    pub const fn dialect(self) -> &'static Dialect {
        match self {
            Self::OpenCl => &OPENCL,
            Self::Cuda => &CUDA,
            Self::Host => &HOST,
        }
    }
}

impl Scalar {
    pub fn c_name(self, api: Api) -> &'static str {
        (api.dialect().type_name)(self)
    }

    /// What the names of its vector types start with, as `uint` does in `uint4`.
    pub fn vector_stem(self) -> &'static str {
        opencl_type(self)
    }
}

impl Element {
    /// The name in a kernel. Where there is no packed 3-vector, that is named by its component.
    pub fn c_name(self, api: Api) -> String {
        let (stem, pads_three) = (self.scalar.vector_stem(), api.dialect().pads_three);
        match self.slots() {
            1 => self.scalar.c_name(api).into(),
            3 if pads_three => stem.into(),
            _ if pads_three => format!("{stem}{}", self.lanes),
            slots => format!("{stem}{slots}"),
        }
    }
}
