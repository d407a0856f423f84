//! What NVRTC and nvcc have in common: their input, their output and their logs.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{driver, waiting};
use crate::model::language::CUDA_FLOAT_HEADERS;
use crate::model::plan::Kernel;

/// Says that there is no compiler for the driver, and how to get one.
pub fn no_compiler() -> String {
    let pip = |suffix| {
        let [nvrtc, runtime, cccl] =
            ["nvrtc", "runtime", "cccl"].map(|part| format!("nvidia-cuda-{part}{suffix}"));
        format!("`pip install {nvrtc} {runtime} {cccl}`")
    };
    match driver::major_version() {
        Some(major @ ..12) => {
            format!("its driver is for CUDA {major}; update it, or install that toolkit's nvcc")
        }
        Some(12) => format!(
            "its driver is for CUDA 12, and neither NVRTC nor nvcc of that version was found; install \
             that toolkit, or run {}",
            pip("-cu12")
        ),
        _ => format!(
            "neither NVRTC nor nvcc was found; install the CUDA toolkit, or run {}. For Volta or an \
             older GPU, which CUDA 13 has dropped, add `-cu12` to each name",
            pip("")
        ),
    }
}

/// What kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Architecture {
    /// A GPU of this compute capability, such as 90.
    Real(u64),
    Simulated,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Compiled {
    /// A cubin, or PTX for the simulator.
    pub code: Arc<[u8]>,
    pub symbol: String,
    /// Whether its blocks may wait for one another.
    pub may_wait: bool,
}

impl Compiled {
    pub fn new(code: Arc<[u8]>, symbol: String, ptx: &str) -> Self {
        Self { code, may_wait: waiting::may_wait(ptx, &symbol), symbol }
    }
}

/// Whether a log comes from the assembler, which both compilers share.
pub fn is_final(log: &str) -> bool {
    log.contains("ptxas error")
}

/// Whether NVRTC's log is about what only a host compiler can take.
pub fn needs_host(log: &str) -> bool {
    ["open source file", "host function", "host variable", "JIT mode", "unrecognized option"]
        .iter()
        .any(|mark| log.contains(mark))
}

/// The options for either compiler: ours, unless the kernel's own say otherwise.
pub fn options(kernel: &Kernel, architecture: Architecture) -> Vec<String> {
    let has = |names: &[&str]| {
        kernel.options.iter().any(|option| names.iter().any(|name| option.starts_with(name)))
    };
    let mut options = kernel.options.clone();
    if !has(&["-arch", "--gpu-architecture"]) {
        options.push(match architecture {
            Architecture::Real(capability) => format!("-arch=sm_{capability}"),
            Architecture::Simulated => "-arch=compute_90".into(),
        });
    }
    if !has(&["-G", "--device-debug", "-lineinfo", "--generate-line-info"]) {
        options.push("-lineinfo".into());
    }
    options
}

/// The source, after the headers of any narrow float that is used without them.
pub fn source(kernel: &Kernel) -> String {
    let mut text = String::new();
    for (name, header) in CUDA_FLOAT_HEADERS {
        let mut texts = kernel.options.iter().chain([&kernel.name]);
        if texts.any(|text| text.contains(name)) || kernel.source.contains(name) {
            text += &format!("#include <{header}>\n");
        }
    }
    format!("{text}#line 1\n{}\n", kernel.source)
}
