//! What the reproducers of each API are made of, and how they are built.

use crate::model::adapter::Compiler;
use crate::model::api::Api;
use crate::model::plan::GUARD_BYTES;
use crate::system::tool::Tool;

pub struct Toolchain {
    /// The files of the host program and of the kernel.
    pub files: [&'static str; 2],
    /// The templates of a case's host program, of a probe's, and of a probe's kernel.
    pub templates: [&'static str; 3],
    pub build: Build,
    /// The templates' word for the API's memory, where a case has no choice of it.
    pub memory: Option<&'static str>,
    /// The poison before a plain buffer.
    pub front_bytes: u64,
    pub finds_device: Finds,
    /// The argument that puts a PyTorch tensor on the device.
    pub torch_device: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Build {
    /// The host program is C, and has the runtime build the kernel's file.
    AtRunTime,
    /// nvcc compiles both files as C++, and links them.
    Nvcc,
    /// The host program is C, and holds its shaders as SPIR-V.
    Embedded,
}

/// How a reproducer picks its device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Finds {
    ByPlatformAndName,
    ByName,
    NoDevice,
}

const TEMPLATES: [&str; 3] = [
    include_str!("templates/program.jinja"),
    include_str!("templates/probe.jinja"),
    include_str!("templates/probe-kernel.jinja"),
];

const OPENCL: Toolchain = Toolchain {
    files: ["repro.c", "kernel.cl"],
    templates: TEMPLATES,
    build: Build::AtRunTime,
    memory: None,
    // Kernels get sub-buffers, whose start NVIDIA's driver 580 wants at a multiple of 512.
    front_bytes: 4 * GUARD_BYTES,
    finds_device: Finds::ByPlatformAndName,
    torch_device: "",
};

const CUDA: Toolchain = Toolchain {
    files: ["repro.cu", "kernel.cu"],
    templates: TEMPLATES,
    build: Build::Nvcc,
    memory: Some("cuda"),
    front_bytes: GUARD_BYTES,
    finds_device: Finds::ByName,
    torch_device: ", device=\"cuda\"",
};

const VULKAN: Toolchain = Toolchain {
    files: ["repro.c", "kernel.comp"],
    templates: [include_str!("templates/vulkan.jinja"), "", ""],
    build: Build::Embedded,
    memory: Some("vulkan"),
    front_bytes: GUARD_BYTES,
    finds_device: Finds::ByName,
    torch_device: "",
};

const HOST: Toolchain = Toolchain { finds_device: Finds::NoDevice, ..OPENCL };

impl Toolchain {
    pub fn of(api: Api) -> &'static Self {
        match api {
            Api::OpenCl => &OPENCL,
            Api::Cuda => &CUDA,
            Api::Vulkan => &VULKAN,
            Api::Host => &HOST,
        }
    }

    /// What compiles the host program.
    pub fn compiler(&self) -> Tool {
        match self.build {
            Build::AtRunTime | Build::Embedded => Tool { variable: "CC", names: &["cc"] },
            Build::Nvcc => Compiler::Nvcc.tool(),
        }
    }
}
