//! The buffers and launches that a case is lowered to; workers run them and reproducers print them.

mod cost;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use smallvec::SmallVec;

use crate::model::adapter::Call;
use crate::model::device::Device;
use crate::model::element::{Bits, Element, Scalar};
use crate::model::input::Input;
use crate::model::language::Language;
use crate::model::shape::Shape;
use crate::model::tensor::{PlannedTensor, Role};

/// Bytes of poison before every buffer, and the least that follow one.
pub const GUARD_BYTES: u64 = 256;

/// The byte that fills the unused component of a padded input element.
pub const PAD_BYTE: u8 = 0x5a;

/// Added to every OpenCL build, so that the runtime can tell a kernel's signature.
pub const ARG_INFO: &str = "-cl-kernel-arg-info";

/// A kernel, ready to be compiled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kernel {
    pub language: Language,
    /// The whole text, with local includes in place and `#line` marks that name their files.
    pub source: Arc<str>,
    pub options: Vec<String>,
    /// The function's name, or in CUDA an instance of a template.
    pub name: String,
    /// The values of a shader's specialisation constants, by their numbers.
    pub constants: Vec<String>,
    /// The subgroup size that a shader must run with.
    pub subgroup: Option<u64>,
    /// A digest of the source and options. Kernels that share it are compiled together.
    pub program: u128,
    /// A digest of the program, the name and how it is specialised.
    pub key: u128,
    /// Whether foldfuzz generated it. Its names are then known, so several can be compiled as one program.
    pub is_generated: bool,
}

/// A digest of texts that is the same on every machine and in every release.
pub fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> u128 {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update(part);
        hasher.update([0]);
    }
    u128::from_be_bytes(*hasher.finalize().first_chunk().expect("a digest has 32 bytes"))
}

impl Kernel {
    pub fn new(language: Language, source: Arc<str>, options: Vec<String>, name: String) -> Self {
        let program = digest(options.iter().map(String::as_str).chain([&*source]));
        let (key, (constants, subgroup)) = (program ^ digest([name.as_str()]), Default::default());
        Self {
            language,
            source,
            options,
            name,
            constants,
            subgroup,
            program,
            key,
            is_generated: false,
        }
    }

    pub fn is_unoptimised(&self) -> bool {
        self.options.iter().any(|it| it == self.language.api().dialect().no_optimisation)
    }

    pub fn specialised(self, constants: Vec<String>, subgroup: Option<u64>) -> Self {
        let Some(size) = subgroup.map(|size| size.to_string()) else { return self };
        let key = self.key ^ digest(constants.iter().chain([&size]).map(String::as_str));
        Self { constants, subgroup, key, ..self }
    }
}

/// What a buffer holds before the first launch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Contents {
    /// This operand of the input, as the buffer's `layout` places it, and poison elsewhere.
    Input {
        operand: usize,
    },
    /// This value in every component.
    Filled(Bits),
    /// Lines of its own, such as a weight, as the `layout` places them.
    Formula(Box<Input>),
    /// These values in the first elements, and poison in the rest.
    Listed(Vec<Bits>),
    /// Where each segment of the `layout` starts, and where the last one ends.
    Offsets,
    Poisoned,
}

/// In memory: [`GUARD_BYTES`] of poison, `lead` elements of poison, `count` elements, and `guard`
/// elements of poison. A launch must leave all that poison as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Buffer {
    /// The word for it in the target file, such as `in`, `out` or `weight`; or [`ARRAY`] or [`RECORD`].
    pub role: &'static str,
    pub element: Element,
    pub lead: u64,
    pub count: u64,
    pub guard: u64,
    pub contents: Contents,
    /// Where the lines are, if the buffer has a cell for each element. Its padding holds poison.
    pub layout: Option<Shape>,
    /// The value of each poisoned component.
    pub poison: Bits,
    /// Whether the elements too must be left as they are.
    pub read_only: bool,
}

/// The role of a buffer whose contents mean nothing once the launches have ended.
pub const SCRATCH: &str = "tmp";

/// The roles of the buffers that hold the values of an array, and of a struct, in a target file.
pub const ARRAY: &str = "array";
pub const RECORD: &str = "record";

impl Buffer {
    /// A buffer that a kernel may write, with the usual guard and no layout. Its poison is zero.
    pub fn new(role: &'static str, element: Element, count: u64, contents: Contents) -> Self {
        Self {
            role,
            element,
            lead: 0,
            count,
            guard: GUARD_BYTES.div_ceil(element.bytes()),
            contents,
            layout: None,
            poison: 0,
            read_only: false,
        }
    }

    /// Whether the kernel may keep values of any type in it.
    pub fn is_scratch(&self) -> bool {
        self.role == SCRATCH
    }

    /// The bytes that a kernel may use.
    pub fn bytes(&self) -> u64 {
        (self.lead + self.count) * self.element.bytes()
    }

    pub fn guarded_bytes(&self) -> u64 {
        self.bytes() + self.guard * self.element.bytes()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Arg {
    /// A pointer to `skip` bytes past the start of a buffer's lead. In OpenCL, `skip` needs SVM or USM.
    Buffer {
        buffer: usize,
        skip: u64,
    },
    Local {
        bytes: u64,
    },
    /// A value passed by copy, with `bits` in every component.
    Value {
        element: Element,
        bits: Bits,
    },
    /// These fields, laid out as C does and passed by copy.
    Struct(Vec<(Scalar, Bits)>),
    Null,
}

/// The bytes of a C struct with these fields.
pub fn struct_bytes(fields: &[(Scalar, Bits)]) -> Vec<u8> {
    let widths = fields.iter().map(|field| field.0.bytes() as usize);
    let mut bytes = Vec::new();
    for (width, (_, bits)) in widths.clone().zip(fields) {
        bytes.resize(bytes.len().next_multiple_of(width), 0);
        bytes.extend(&bits.to_le_bytes()[..width]);
    }
    bytes.resize(bytes.len().next_multiple_of(widths.max().unwrap_or(1)), 0);
    bytes
}

/// The work-items of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Geometry {
    pub dimensions: usize,
    /// Work-items in each dimension; unused dimensions have 1.
    pub items: [u64; 3],
    /// The group's size in each dimension, unless the runtime chooses it.
    pub block: Option<[u64; 3]>,
}

impl Geometry {
    pub fn linear(groups: u64, wg: u64) -> Self {
        Self { dimensions: 1, items: [groups * wg, 1, 1], block: Some([wg, 1, 1]) }
    }

    /// The work-items in a group; 1 when the runtime chooses.
    pub fn wg(&self) -> u64 {
        self.block.map_or(1, |block| block.iter().product())
    }

    /// The groups in each dimension.
    pub fn grid(&self) -> [u64; 3] {
        let block = self.block.unwrap_or([1; 3]);
        [0, 1, 2].map(|d| self.items[d].div_ceil(block[d]))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    pub kernel: Arc<Kernel>,
    pub geometry: Geometry,
    /// Bytes of CUDA dynamic shared memory.
    pub shared: u64,
    pub args: SmallVec<[Arg; 6]>,
}

impl Launch {
    /// The local memory that the launch adds to what the kernel declares.
    pub fn local_bytes(&self) -> u64 {
        let locals =
            self.args.iter().map(|arg| if let Arg::Local { bytes } = arg { *bytes } else { 0 });
        locals.fold(self.shared, u64::saturating_add)
    }
}

/// The first `count` elements of a buffer, after its lead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cells {
    pub buffer: usize,
    pub count: u64,
    /// Whether there is one for each element, where the buffer's `layout` has it. Otherwise each
    /// line has the same number, side by side.
    pub each: bool,
}

impl Cells {
    /// The results among `count` cells of a buffer that has this layout, if it has one.
    pub fn of(buffer: usize, count: u64, layout: Option<Shape>) -> Self {
        Self {
            buffer,
            count: layout.map_or(count, |layout| layout.extent()),
            each: layout.is_some(),
        }
    }
}

/// The dimensions that a tensor spans.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Span {
    /// A value for each element of each line.
    Elements,
    /// A value for each position in a line, which all lines share.
    Positions,
    /// A value for each line.
    Lines,
    /// A value for each line, and one more.
    Bounds,
}

impl Span {
    /// How many cells it has in a case of this shape, and their layout as lines.
    pub fn within(self, shape: Shape) -> (u64, Shape) {
        match self {
            Self::Elements => (shape.extent(), shape),
            Self::Positions => (shape.size, Shape::new(shape.size, 1)),
            Self::Lines => (shape.lines(), shape.of_totals()),
            Self::Bounds => (shape.lines() + 1, shape),
        }
    }
}

/// An input of the function under test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Given {
    /// The name by which a library or a `reference` knows it, such as `x` or `weight`.
    pub name: &'static str,
    pub span: Span,
    pub buffer: usize,
}

/// What the cells of an output mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holds {
    /// What the operator gives.
    Values,
    /// Where in its line each of those values is, as `argmin` and `argmax` say.
    Positions,
    /// What the output's name stands for, such as each line's `mean`.
    Named,
}

/// An output of the function under test, which is read back and judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Output {
    pub name: &'static str,
    pub holds: Holds,
    pub cells: Cells,
}

/// What was read back of a plan's outputs.
#[derive(Clone, Copy, Default)]
pub struct Results<'a> {
    /// The bytes of each output, in the plan's order.
    pub outputs: &'a [&'a [u8]],
    /// If the values and positions were checked on the device, how many differ from their closed form.
    /// Only a window around the first of those was then read back, or nothing if none differs.
    pub flagged: Option<u64>,
    /// The number of the first cell in that window.
    pub first: u64,
}

impl<'a> Results<'a> {
    /// All the bytes of each of a plan's outputs.
    pub fn whole(outputs: &'a [&'a [u8]]) -> Self {
        Self { outputs, flagged: None, first: 0 }
    }
}

/// What works on a plan's buffers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    Launches(SmallVec<[Launch; 1]>),
    /// A library gets every buffer, and the group size unless that is [`AUTO`](super::case::AUTO).
    Call {
        call: Arc<Call>,
        wg: u64,
        /// Calls that differ in this are compiled apart, which takes this long.
        specialisation: (u64, Duration),
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub buffers: SmallVec<[Buffer; 3]>,
    pub body: Body,
    /// The function's inputs, starting with the one whose lines are reduced.
    pub inputs: SmallVec<[Given; 3]>,
    /// The scalar arguments that the target file names, for a `reference`.
    pub scalars: Vec<(&'static str, Scalar, Bits)>,
    /// The function's outputs, in the order of [`Holds`].
    pub outputs: SmallVec<[Output; 3]>,
    /// All inputs and a kernel's outputs, if the target names its dimensions. `inputs` is then empty.
    pub tensors: Vec<PlannedTensor>,
    /// Steps that each work-item takes whatever the size, for the guess at the plan's time.
    pub work: u64,
    /// The work-items of a group that share a line, for the same guess.
    pub items_per_line: u64,
    /// Whether the results are those of a scan.
    pub scans: bool,
    /// Bytes that stay unused before and after the buffers of its batch, where stray accesses do no harm.
    pub margin: u64,
}

impl Plan {
    /// A plan that has no buffers yet.
    pub fn new(body: Body) -> Self {
        let (buffers, inputs, scalars, outputs, tensors) = Default::default();
        let (work, items_per_line, scans, margin) = (0, 1, false, 0);
        Self {
            buffers,
            body,
            inputs,
            scalars,
            outputs,
            tensors,
            work,
            items_per_line,
            scans,
            margin,
        }
    }

    /// Adds a buffer and returns its number.
    pub fn add(&mut self, buffer: Buffer) -> usize {
        self.buffers.push(buffer);
        self.buffers.len() - 1
    }

    /// Has these cells read back. They come after the outputs that hold the same.
    pub fn add_output(&mut self, name: &'static str, holds: Holds, cells: Cells) {
        let place = self.outputs.partition_point(|output| output.holds <= holds);
        self.outputs.insert(place, Output { name, holds, cells });
    }

    pub fn input(&self, name: &str) -> Option<&Given> {
        self.inputs.iter().find(|input| input.name == name)
    }

    /// The place in `outputs` of the first that holds this.
    pub fn output_number(&self, holds: Holds) -> Option<usize> {
        self.outputs.iter().position(|output| output.holds == holds)
    }

    /// The cells of the first output that holds this.
    pub fn cells(&self, holds: Holds) -> Option<Cells> {
        self.output_number(holds).map(|number| self.outputs[number].cells)
    }

    /// The outputs beside the values and the positions.
    pub fn named_outputs(&self) -> &[Output] {
        &self.outputs[self.output_number(Holds::Named).unwrap_or(self.outputs.len())..]
    }

    /// The library's call, if this is the plan of a library target.
    pub fn call(&self) -> Option<&Call> {
        if let Body::Call { call, .. } = &self.body { Some(call) } else { None }
    }

    /// The kernel launches; a library's plan has none.
    pub fn launches(&self) -> &[Launch] {
        if let Body::Launches(launches) = &self.body { launches } else { &[] }
    }

    /// A digest of each piece of code that must be built, with the group size that it runs with.
    pub fn builds(&self) -> SmallVec<[(u128, u64); 2]> {
        match &self.body {
            Body::Launches(launches) => {
                launches.iter().map(|launch| (launch.kernel.key, launch.geometry.wg())).collect()
            }
            Body::Call { call, wg, specialisation } => {
                smallvec::smallvec![(call.key ^ u128::from(specialisation.0), *wg.max(&1))]
            }
        }
    }

    /// A guess at the time of each of those builds, if the library compiles as it runs.
    pub fn jit_seconds(&self) -> Option<f64> {
        let Body::Call { specialisation: (_, time), .. } = self.body else { return None };
        (!time.is_zero()).then_some(time.as_secs_f64())
    }

    pub fn bytes(&self) -> u64 {
        self.buffers.iter().map(Buffer::guarded_bytes).fold(0, u64::saturating_add)
    }

    /// The same, with what a function makes of giant tensors: themselves, and as much again for its
    /// results and for each of their gradients.
    pub fn peak_bytes(&self) -> u64 {
        let giants = self.tensors.iter().filter(|it| it.full_count() > it.count());
        let bytes = giants.map(|it| it.full_count().saturating_mul(it.scalar.bytes()));
        let copies = if self.tensors.iter().any(|it| it.role == Role::Upstream) { 4 } else { 2 };
        bytes.fold(self.bytes(), |all, own| all.saturating_add(own.saturating_mul(copies)))
    }

    /// Whether the plan is within the limits of the device, whatever those of its kernels are.
    pub fn fits(&self, device: &Device) -> bool {
        let within = |sides: [u64; 3], limits: [u64; 3]| {
            sides.iter().zip(limits).all(|(side, limit)| *side <= limit)
        };
        let launchable = |launch: &Launch| {
            let geometry = &launch.geometry;
            within(geometry.block.unwrap_or([1; 3]), device.max_block)
                && within(geometry.grid(), device.max_grid)
                && launch.local_bytes() <= device.local_memory
        };
        self.builds().iter().all(|&(_, wg)| wg <= device.max_wg)
            && self.launches().iter().all(launchable)
            && self.buffers.iter().all(|buffer| buffer.guarded_bytes() <= device.max_allocation)
    }

    /// The cells of the values and of the positions.
    pub fn results(&self) -> impl Iterator<Item = Cells> {
        self.outputs.iter().filter(|it| it.holds != Holds::Named).map(|it| it.cells)
    }
}
