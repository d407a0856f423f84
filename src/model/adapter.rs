//! Adapters, the programs through which a library is called: how one is started and what it is asked.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use crate::model::api::Api;
use crate::model::case::{AUTO, Case, Params, View};
use crate::model::device::{Device, DeviceKind};
use crate::model::element::Scalar;
use crate::model::fused::Reference;
use crate::model::operator::{Gives, Reduction};
use crate::model::shape::Dim;
use crate::system::tool::Tool;

pub const HEADER: &str = include_str!("../../kernels/lib/foldfuzz.hpp");

macro_rules! package {
    ($($name:literal),*) => {
        [$((concat!("foldfuzz/", $name), include_str!(concat!("../../python/foldfuzz/", $name)))),*]
    };
}

/// The files of the Python package, which adapters import.
pub const PACKAGE: [(&str, &str); 50] = package!(
    "__init__.py",
    "_adapter.py",
    "_arrays.py",
    "_bounds.py",
    "_capture.py",
    "_cases.py",
    "_channel.py",
    "_check.py",
    "_command.py",
    "_compare.py",
    "_comparison.py",
    "_compilers.py",
    "_copies.py",
    "_effects.py",
    "_example.py",
    "_folder.py",
    "_forkserver.py",
    "_keywords.py",
    "_launches.py",
    "_libraries.py",
    "_lines.py",
    "_memory.py",
    "_modules.py",
    "_monitored.py",
    "_numbers.py",
    "_objects.py",
    "_output.py",
    "_pairs.py",
    "_paste.py",
    "_patches.py",
    "_paths.py",
    "_pytest.py",
    "_referee.py",
    "_reference.py",
    "_repeats.py",
    "_report.py",
    "_restore.py",
    "_results.py",
    "_reuse.py",
    "_rounding.py",
    "_search.py",
    "_servers.py",
    "_settings.py",
    "_signature.py",
    "_snapshot.py",
    "_start.py",
    "_tensors.py",
    "_tolerance.py",
    "_truth.py",
    "_views.py"
);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Compiler {
    #[strum(to_string = "c++")]
    Cxx,
    Sycl,
    Nvcc,
}

impl Compiler {
    pub fn tool(self) -> Tool {
        match self {
            Self::Cxx => Tool { variable: "CXX", names: &["c++", "clang++"] },
            Self::Sycl => Tool { variable: "SYCL_CXX", names: &["icpx", "dpcpp"] },
            Self::Nvcc => Tool { variable: "NVCC", names: &["nvcc"] },
        }
    }

    /// What comes before the source, in builds and in reproducers alike.
    pub fn flags(self) -> &'static [&'static str] {
        match self {
            Self::Cxx => &["-std=c++17", "-w", "-ffp-contract=off"],
            Self::Sycl => &["-std=c++17", "-w", "-fsycl"],
            Self::Nvcc => &["-std=c++17", "-w", "-arch=native", "-lineinfo"],
        }
    }

    /// The interface that its programs use, if they can use only one.
    pub fn api(self) -> Option<Api> {
        (self == Self::Nvcc).then_some(Api::Cuda)
    }

    pub fn extension(self) -> &'static str {
        if self == Self::Nvcc { "cu" } else { "cpp" }
    }
}

/// The kind of array that a Python function is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Array {
    Numpy,
    Cupy,
    Torch,
    Jax,
    Pyopencl,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    /// The file as the target names it.
    pub file: String,
    pub name: String,
    pub array: Option<Array>,
    /// Each parameter after the first, and what it is given: `y`, `wg`, `op`, `offsets`, `start`,
    /// `weight`, `bias`, `eps`, `label` or one of `params`.
    pub arguments: Vec<(String, String)>,
    /// The target's operators and the names of its `params`, from which those are worked out.
    pub ops: Vec<String>,
    pub params: Vec<String>,
    /// Whether its arrays are on an accelerator that foldfuzz cannot open, such as one of AMD's.
    pub foreign: bool,
    /// Whether its kernels run under Triton's interpreter, which takes milliseconds for each program.
    pub interpreted: bool,
    /// Whether it is called only to learn what kind of result it has.
    pub asks: bool,
    /// The statements with which a pasted test gets it.
    pub definition: String,
    pub comparison: Option<Comparison>,
}

/// How a function of named dimensions and its reference are both called.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Comparison {
    /// In the order in which they are passed.
    pub arguments: Vec<(String, Passed)>,
    /// The inputs whose gradients are compared. `parameters` stands for those of a module.
    pub grad: Vec<String>,
    pub dims: Vec<&'static str>,
    /// The `params` that the reference takes.
    pub reference_arguments: Vec<String>,
    /// Which of `function` and `reference` are PyTorch's modules, and `renamed` if their parameters'
    /// names differ.
    pub modules: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Passed {
    Tensor,
    /// As it is written.
    Number(String),
    /// The object of this name in the function's file.
    Global(String),
}

/// The kind of result that a Python function was seen to return.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Returned {
    /// A number of Python's own has no type.
    pub scalar: Option<Scalar>,
    /// Whether each element has a result.
    pub each: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Program {
    Command(Vec<String>),
    Compiled(Compiler),
    Python(Box<Function>),
}

/// All that is needed to start an adapter.
#[derive(Debug, PartialEq, Eq)]
pub struct Adapter {
    pub program: Program,
    /// The reference that it calls beside a function of named dimensions.
    pub reference: Option<Reference>,
    /// The text to compile or import; empty for a command.
    pub source: Arc<str>,
    pub options: Vec<String>,
    /// The target file's folder; a built-in has none.
    pub folder: Option<PathBuf>,
    /// The kind of device, once the target file or the handshake has said.
    pub api: Option<Api>,
    /// Whether it can make a long input from a formula.
    pub formulas: bool,
    /// Whether it speaks protocol 2.
    pub batched: bool,
}

/// What a `reference` is given for one line.
pub struct LineCall {
    /// The line, and then the arrays that go with it.
    pub arrays: Vec<(&'static str, Vec<f64>)>,
    pub scalars: serde_json::Map<String, serde_json::Value>,
    /// The name of each output, and its number of results for the line.
    pub outputs: Vec<(&'static str, u64)>,
    pub precision: Precision,
}

/// The relative errors of the function under test, which `_tolerance.py` explains.
#[derive(Serialize)]
pub struct Precision {
    pub unit: f64,
    pub step: f64,
    pub drift: f64,
    pub half: bool,
}

/// What a `reference` gives for one line, with all outputs end to end.
pub struct LineAnswer {
    pub values: Vec<f64>,
    /// How far below and above each a sound function may be, or NaN where that cannot be said.
    /// It takes fifteen calls or more to learn, so it is asked for only when a result is in doubt.
    pub bounds: Option<[Vec<f64>; 2]>,
}

/// One reduction of a library.
#[derive(Debug, PartialEq, Eq)]
pub struct Call {
    pub adapter: Adapter,
    pub reduction: Reduction,
    /// Whether its request describes lines, and its results are left in the shared memory.
    pub has_lines: bool,
    pub view: View,
    pub params: Params,
    /// A digest of the adapter. Calls that share it run in one process.
    pub program: u128,
    /// A digest of the adapter, the reduction and the parameters.
    pub key: u128,
}

impl Call {
    /// A rough guess at how long the call takes, the copy of its input to the device included.
    pub fn seconds(&self, device: &Device, case: &Case, sanitized: bool) -> f64 {
        let bytes = (self.reduction.element.bytes() * self.reduction.op.operands() as u64) as f64;
        if matches!(&self.adapter.program, Program::Python(function) if function.interpreted) {
            return 3e-3 * (1 + case.shape.lines()) as f64 + 2e-6 * case.shape.extent() as f64;
        }
        let is_users =
            matches!(self.adapter.program, Program::Python(_)) && self.adapter.folder.is_some();
        // Nanoseconds for the call, and for an element.
        let [call, element] = match device.kind {
            DeviceKind::Simulator => [5e7, 4e4],
            DeviceKind::Gpu if sanitized => [2e7, 20.0],
            // Such a function is called in several adapters at once.
            DeviceKind::Gpu if self.adapter.batched && is_users => [5e3, 0.003 * bytes],
            DeviceKind::Gpu if self.adapter.batched => [2.5e4, 0.003 * bytes],
            DeviceKind::Gpu if self.adapter.formulas && !self.has_lines => [5e5, 0.02],
            DeviceKind::Gpu => [2e5, 0.6 * bytes],
            // A function may well loop over its input in Python.
            DeviceKind::Cpu if !device.api.dialect().has_devices => [5e4, 40.0],
            DeviceKind::Cpu if case.shape.wg == AUTO => [3e5, 1.0 + 0.5 * bytes],
            // With a group size, each element usually has a work-item of its own.
            DeviceKind::Cpu => [3e5, 10.0 + bytes],
        };
        // Results and offsets travel too.
        let results = if self.reduction.gives == Gives::Total { 0 } else { case.shape.elements() };
        let moved = case.shape.extent() + 2 * results + 4 * case.shape.lines().saturating_sub(1);
        // On a GPU, a library may give a long line to one group, or to one thread if it is strided.
        let form = case.shape.form;
        let step = match (self.reduction.gives, form.has(Dim::Inner)) {
            _ if !self.adapter.batched || device.kind != DeviceKind::Gpu => 0.0,
            (Gives::Scan | Gives::ExclusiveScan, true) => 400.0,
            (Gives::Scan | Gives::ExclusiveScan, _) => 100.0,
            (Gives::Each, true) => 20.0,
            (Gives::Total, _) if !form.has_lines() => 0.0,
            _ => 0.5,
        };
        // PyTorch 2.11 copies to and from a transposed view at up to 5 ns an element, once both sides are long.
        let is_transposed = self.view == View::Transposed && device.kind == DeviceKind::Gpu;
        let side = case.shape.rows.min(case.shape.size).min(8192) as f64 / 8192.0;
        let copies =
            if is_transposed { (0.1 + 5.0 * side) * case.shape.elements() as f64 } else { 0.0 };
        (call + element * moved as f64 + step * case.shape.size as f64 + copies) * 1e-9
    }
}
