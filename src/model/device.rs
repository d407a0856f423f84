//! A device as its runtime describes it.

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use crate::model::api::Api;
use crate::model::element::Scalar;
use crate::model::operator::Reduction;
use crate::model::settings::{Memory, Standard};

/// Something that a kernel may need and a device may lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray, Serialize, Deserialize)]
#[strum(serialize_all = "kebab-case")]
pub enum Feature {
    Fp16,
    Fp64,
    Atomics64,
    Subgroups,
    RequiredSubgroupSize,
    Collectives,
    NonUniform,
}

/// What most devices have, and this one has not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Omission {
    Int64,
    /// Infinities and NaN.
    Infinities,
    /// Those of f32, which the full profile may flush too.
    Subnormals,
    /// A compiler for GLSL.
    Glsl,
    /// Vulkan's validation layer.
    Validation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Serialize, Deserialize)]
#[strum(serialize_all = "lowercase")]
pub enum DeviceKind {
    Cpu,
    Gpu,
    /// An interpreter, far slower than a CPU: Oclgrind, or foldfuzz's own for CUDA.
    Simulator,
}

/// Where a worker finds a device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    /// The ICD file, folder or library given by `--runtime`.
    pub icd: Option<String>,
    pub platform: usize,
    pub ordinal: usize,
}

/// The variables under which a process finds the runtime that `--runtime` names.
pub fn runtime_environment(icd: Option<&str>) -> impl Iterator<Item = (&'static str, &str)> {
    let variables = |icd| Api::of_runtime(icd).dialect().runtime_variables.iter();
    icd.into_iter().flat_map(move |icd| variables(icd).map(move |&variable| (variable, icd)))
}

/// The variable that gives lavapipe a subgroup size, and its value. Mesa 22.3 would take machine code
/// for another size from its cache, so each size needs a cache of its own, or none.
pub fn subgroup_variable(size: u64) -> (&'static str, String) {
    ("LP_NATIVE_VECTOR_WIDTH", (32 * size).to_string())
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    /// A short name that `--device` matches, such as `pocl:0` or `cuda:1`.
    pub id: String,
    pub name: String,
    pub api: Api,
    pub kind: DeviceKind,
    pub platform: String,
    pub driver: String,
    pub compute_units: u64,
    pub max_wg: u64,
    /// The largest group in each dimension.
    pub max_block: [u64; 3],
    /// The most groups in each dimension.
    pub max_grid: [u64; 3],
    pub local_memory: u64,
    pub global_memory: u64,
    pub max_allocation: u64,
    pub features: Vec<Feature>,
    pub omits: Vec<Omission>,
    pub standards: Vec<Standard>,
    pub memories: Vec<Memory>,
    /// The subgroup sizes that a shader can be run with, the smallest first.
    pub subgroups: Vec<u64>,
    /// Whether the runtime compiles a kernel again when it is launched with a new group size.
    pub specialises: bool,
    pub address: Address,
}

impl Device {
    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    pub fn is_simulated(&self) -> bool {
        self.kind == DeviceKind::Simulator
    }

    /// Whether it is `sim:0`, which runs only kernels and checks them as it does.
    pub fn interprets_ptx(&self) -> bool {
        self.is_simulated() && self.api == Api::Cuda
    }

    pub fn takes_probes(&self) -> bool {
        self.api.dialect().has_probes && !self.interprets_ptx()
    }

    pub fn is_oclgrind(&self) -> bool {
        self.is_simulated() && !self.interprets_ptx()
    }

    /// Whether it is Mesa's Vulkan driver for CPUs, which has one subgroup size in each process.
    pub fn is_lavapipe(&self) -> bool {
        self.api == Api::Vulkan && self.platform == "llvmpipe"
    }

    /// The subgroup size that a process must be started for, if it is to run shaders with this one.
    pub fn process_subgroup(&self, subgroup: Option<u64>) -> Option<u64> {
        subgroup.filter(|size| self.is_lavapipe() && self.subgroups.contains(size))
    }

    /// The one of its subgroup sizes that is nearest to this.
    pub fn nearest_subgroup(&self, wanted: u64) -> Option<u64> {
        self.subgroups.iter().copied().min_by_key(|size| size.abs_diff(wanted))
    }

    /// Whether Oclgrind can stand in for this one, to say whose a fault is.
    pub fn has_a_simulator(&self) -> bool {
        self.api.dialect().simulated_sanitizers && !self.is_simulated()
    }

    /// This device, with those properties of another by which a target may size its launch.
    pub fn made_like(self, other: &Self) -> Self {
        let local_memory = other.local_memory.min(self.local_memory);
        Self { compute_units: other.compute_units, local_memory, ..self }
    }

    /// Why the device cannot be held to a reduction's results, if it cannot.
    pub fn falls_short_of(&self, reduction: &Reduction) -> Option<&'static str> {
        let uses = |wanted: &[Scalar]| {
            [reduction.element, reduction.acc, reduction.result]
                .iter()
                .any(|of| wanted.contains(&of.scalar))
        };
        self.omits.iter().find_map(|omission| match omission {
            Omission::Int64 => {
                uses(&[Scalar::I64, Scalar::U64]).then_some("the device has no 64-bit integers")
            }
            Omission::Infinities => uses(&[Scalar::F16, Scalar::Bf16, Scalar::F32])
                .then_some("the device's floats have no infinity or NaN"),
            Omission::Subnormals => (reduction.subnormals && uses(&[Scalar::Bf16, Scalar::F32]))
                .then_some("the device flushes subnormals"),
            Omission::Glsl | Omission::Validation => None,
        })
    }

    /// The kinds of memory that are tried unasked. A GPU's SVM may migrate as managed memory does,
    /// which stalls the card for its other users.
    pub fn usual_memories(&self) -> impl Iterator<Item = Memory> {
        let migrates = |memory: &Memory| *memory == Memory::Svm && self.kind == DeviceKind::Gpu;
        self.memories.iter().copied().filter(move |memory| !migrates(memory))
    }

    /// Whether `--device TEXT` selects this device.
    pub fn matches(&self, text: &str) -> bool {
        let text = text.to_lowercase();
        [&self.id, &self.name].iter().any(|name| name.to_lowercase().contains(&text))
    }

    /// A device with ordinary limits, for work that needs no real one.
    #[cfg(test)]
    pub fn nominal(api: Api) -> Self {
        Self {
            id: "nominal:0".into(),
            name: "nominal device".into(),
            api,
            kind: DeviceKind::Gpu,
            platform: String::new(),
            driver: String::new(),
            compute_units: 8,
            max_wg: 1024,
            max_block: [1024, 1024, 64],
            max_grid: [(1 << 31) - 1, 65535, 65535],
            local_memory: 48 << 10,
            global_memory: 8 << 30,
            max_allocation: 8 << 30,
            features: Feature::VARIANTS.to_vec(),
            omits: Vec::new(),
            standards: Standard::VARIANTS.to_vec(),
            memories: vec![Memory::Buffer],
            subgroups: vec![32],
            specialises: false,
            address: Address::default(),
        }
    }
}
