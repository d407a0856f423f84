//! The buffers and launches that a case is lowered to; workers run them and reproducers print them.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use smallvec::SmallVec;

use crate::model::adapter::Call;
use crate::model::api::Api;
use crate::model::case::Case;
use crate::model::device::{Device, DeviceKind};
use crate::model::element::{Bits, Element};

/// Bytes of poison before every buffer, and the least that follow one.
pub const GUARD_BYTES: u64 = 256;

/// The byte that fills the unused component of a padded input element.
pub const PAD_BYTE: u8 = 0x5a;

/// Added to every OpenCL build, so that the runtime can tell a kernel's signature.
pub const ARG_INFO: &str = "-cl-kernel-arg-info";

/// A kernel, ready to be compiled.
#[derive(Debug, PartialEq, Eq)]
pub struct Kernel {
    pub api: Api,
    /// The whole text, with local includes in place and `#line` marks that name their files.
    pub source: Arc<str>,
    pub options: Vec<String>,
    /// The function's name, or in CUDA an instance of a template.
    pub name: String,
    /// A digest of the source and options. Kernels that share it are compiled together.
    pub program: u128,
    /// A digest of the program and the name.
    pub key: u128,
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
    pub fn new(api: Api, source: Arc<str>, options: Vec<String>, name: String) -> Self {
        let program = digest(options.iter().map(String::as_str).chain([&*source]));
        let key = program ^ digest([name.as_str()]);
        Self { api, source, options, name, program, key }
    }
}

/// What a buffer holds before the first launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    /// The first `size` elements of this operand of the input, then poison.
    Input {
        operand: usize,
        size: u64,
    },
    /// This value in every component.
    Filled(Bits),
    Poisoned,
}

/// In memory: [`GUARD_BYTES`] of poison, `lead` elements of poison, `count` elements, and `guard`
/// elements of poison. A launch must leave all that poison as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Buffer {
    /// The word for it in the target file: `in`, `inout`, `out`, `index` or `tmp`.
    pub role: &'static str,
    pub element: Element,
    pub lead: u64,
    pub count: u64,
    pub guard: u64,
    pub contents: Contents,
    /// The value of each poisoned component.
    pub poison: Bits,
    /// Whether the elements too must be left as they are.
    pub read_only: bool,
}

impl Buffer {
    /// The bytes that a kernel may use.
    pub fn bytes(&self) -> u64 {
        (self.lead + self.count) * self.element.bytes()
    }

    pub fn guarded_bytes(&self) -> u64 {
        self.bytes() + self.guard * self.element.bytes()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
}

/// The work-items of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
}

/// What works on a plan's buffers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "a box would cost every case an allocation")]
pub enum Body {
    Launches(SmallVec<[Launch; 1]>),
    /// A library gets every buffer, and the group size unless that is [`AUTO`](super::case::AUTO).
    Call {
        call: Arc<Call>,
        wg: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub buffers: SmallVec<[Buffer; 3]>,
    pub body: Body,
    /// The partial results that the host combines, in order.
    pub values: Option<Cells>,
    /// For `argmin` and `argmax`, the candidate positions.
    pub positions: Option<Cells>,
    /// Steps that each work-item takes whatever the size, for the guess at the plan's time.
    pub work: u64,
}

impl Plan {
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
            Body::Call { call, wg } => smallvec::smallvec![(call.key, *wg.max(&1))],
        }
    }

    pub fn bytes(&self) -> u64 {
        self.buffers.iter().map(Buffer::guarded_bytes).sum()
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

    /// A rough guess at how long one run of the plan takes. It orders the search and sets the
    /// watchdog, and is a guess so that neither depends on a clock.
    pub fn seconds(&self, device: &Device, case: &Case, sanitized: bool) -> f64 {
        if let Some(call) = self.call() {
            return call.seconds(device, case, sanitized);
        }
        // Nanoseconds for a launch, a group, a work-item, an element, and one step of a serial loop.
        let [launch, group, item, element, step] = match device.kind {
            DeviceKind::Simulator => [3e6, 5e4, 4e4, 3e3, 0.0],
            DeviceKind::Gpu if sanitized => [2e7, 1e3, 1e2, 1e1, 1e4],
            DeviceKind::Gpu => [5e3, 0.8, 0.004, 0.004, 60.0],
            DeviceKind::Cpu => [2e4, 30.0, 8.0, 2.0, 0.0],
        };
        // A computed input touches no memory.
        let computed =
            self.buffers.iter().all(|buffer| !matches!(buffer.contents, Contents::Input { .. }));
        let [item, element] =
            if computed && device.kind == DeviceKind::Cpu { [1.0, 0.4] } else { [item, element] };
        let item = item + self.work as f64 * element;
        let items = |launch: &Launch| launch.geometry.items.iter().product::<u64>() as f64;
        let each = |one: &Launch| launch + items(one) * (item + group / one.geometry.wg() as f64);
        let serial = self
            .launches()
            .first()
            .map_or(0.0, |first| case.shape.size as f64 / items(first) * step);
        let work = self.launches().iter().map(each).sum::<f64>()
            + case.shape.size as f64 * element
            + serial;
        work * if case.variant.optimise { 1e-9 } else { 6e-9 }
    }
}
