//! One test that a probe makes of a runtime, and what was measured in it.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

use crate::model::api::Api;
use crate::model::case::{LARGEST, Memory};
use crate::model::device::Device;
use crate::model::outcome::Outcome;

/// The bytes after a fill that must stay as they are. An overrun that passes them can wreck the runtime.
pub const GUARD: u64 = 1 << 16;
/// The size of a soak's buffers.
pub const SOAK_BYTES: u64 = 4096;

/// Wrong words are counted in 32 bits, so a fill may reach no further than this.
pub const FURTHEST_FILL: u64 = 1 << 34;

const MAX_PARTS: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, VariantArray)]
#[strum(serialize_all = "lowercase", parse_err_ty = String, parse_err_fn = unknown::<Probe>)]
pub enum Probe {
    Fill,
    Soak,
    Capacity,
}

impl Probe {
    /// The name that stands where a target's would.
    pub fn target(self) -> String {
        format!("probe/{self}")
    }

    pub fn of_target(name: &str) -> Option<Self> {
        name.strip_prefix("probe/")?.parse().ok()
    }
}

/// A way to allocate memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[derive(Display, EnumString, VariantArray, Serialize, Deserialize)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
#[strum(parse_err_ty = String, parse_err_fn = unknown::<Kind>)]
pub enum Kind {
    /// An OpenCL buffer, or CUDA device memory.
    Buffer,
    Svm,
    /// USM of the device kind.
    Usm,
    UsmShared,
}

impl Kind {
    pub fn memory(self) -> Memory {
        match self {
            Self::Buffer => Memory::Buffer,
            Self::Svm => Memory::Svm,
            Self::Usm | Self::UsmShared => Memory::Usm,
        }
    }

    /// Whether a GPU's driver may move it between host and device, as it does managed memory.
    pub fn migrates(self) -> bool {
        matches!(self, Self::Svm | Self::UsmShared)
    }

    pub fn is_on(self, device: &Device) -> bool {
        device.memories.contains(&self.memory())
    }
}

/// A fill or memset call. Each of CUDA's stands for its 8-, 16- and 32-bit forms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[derive(Display, EnumString, VariantArray, Serialize, Deserialize)]
#[strum(ascii_case_insensitive, parse_err_ty = String, parse_err_fn = unknown::<FillCall>)]
pub enum FillCall {
    #[strum(to_string = "clEnqueueFillBuffer")]
    FillBuffer,
    #[strum(to_string = "clEnqueueSVMMemFill")]
    SvmFill,
    #[strum(to_string = "clEnqueueMemFillINTEL")]
    UsmFill,
    #[strum(to_string = "clEnqueueMemsetINTEL")]
    UsmMemset,
    #[strum(to_string = "cuMemset")]
    Memset,
    #[strum(to_string = "cuMemsetAsync")]
    MemsetAsync,
    #[strum(to_string = "cuMemsetD2D")]
    MemsetRows,
    #[strum(to_string = "cuMemsetD2DAsync")]
    MemsetRowsAsync,
}

fn unknown<T: VariantArray + fmt::Display>(name: &str) -> String {
    format!("`{name}` is not one of {}", itertools::join(T::VARIANTS, ", "))
}

impl FillCall {
    pub fn api(self) -> Api {
        if self < Self::Memset { Api::OpenCl } else { Api::Cuda }
    }

    /// The kinds of memory that it fills.
    pub fn kinds(self) -> &'static [Kind] {
        match self {
            Self::SvmFill => &[Kind::Svm],
            Self::UsmFill | Self::UsmMemset => &[Kind::Usm, Kind::UsmShared],
            _ => &[Kind::Buffer],
        }
    }

    /// The lengths of pattern that it takes.
    pub fn patterns(self) -> &'static [u64] {
        match self {
            Self::UsmMemset => &[1],
            Self::FillBuffer | Self::SvmFill | Self::UsmFill => &[1, 2, 4, 8, 16, 32, 64, 128],
            _ => &[1, 2, 4],
        }
    }

    pub fn fills_rows(self) -> bool {
        matches!(self, Self::MemsetRows | Self::MemsetRowsAsync)
    }
}

/// One call that fills `size` bytes from `offset` on with a pattern of `pattern` bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fill {
    pub call: FillCall,
    pub memory: Kind,
    pub size: u64,
    pub pattern: u64,
    pub offset: u64,
    /// Whether the pattern is all zeros, which runtimes treat apart.
    pub zero: bool,
    /// Whether the allocation ends with the fill, as it does in most programs, and has no guard.
    pub tight: bool,
}

impl Fill {
    /// A memset from the start of an allocation.
    pub fn new(call: FillCall, memory: Kind, size: u64) -> Self {
        Self { call, memory, size, pattern: 1, offset: 0, zero: false, tight: false }
    }

    /// The bytes differ so that a shifted pattern shows, and are negative so that a widened one does.
    pub fn pattern_bytes(&self) -> Vec<u8> {
        (0..self.pattern).map(|at| if self.zero { 0 } else { 0x80 + at as u8 }).collect()
    }

    pub fn end(&self) -> u64 {
        self.offset + self.size
    }

    /// The bytes to allocate: whole words, through the guard.
    pub fn room(&self) -> u64 {
        (self.end() + if self.tight { 0 } else { GUARD }).next_multiple_of(8)
    }

    /// For a 2-D call, a number of equal rows whose pitch is under 2^31 bytes.
    pub fn rows(&self) -> Option<u64> {
        let rows =
            (1..=1024).rev().find(|&rows| (self.size / self.pattern).is_multiple_of(rows))?;
        (self.size / rows < 1 << 31).then_some(rows)
    }

    /// NVIDIA OpenCL (driver 580) does not return from a 1-byte fill whose length has bit 31 set,
    /// and a hung GPU stops its other users. Wider patterns may overflow the same count.
    pub fn may_hang_a_gpu(&self) -> bool {
        (self.size / self.pattern) & (1 << 31) != 0
            && (self.pattern == 1 || self.call.api() == Api::OpenCl)
    }

    fn check(&self) -> Result<(), String> {
        let Self { call, memory, size, pattern, offset, .. } = *self;
        if !call.kinds().contains(&memory) {
            Err(format!("{call} does not fill {memory} memory"))
        } else if !call.patterns().contains(&pattern) {
            Err(format!("the `pattern` of {call} must be one of {:?}", call.patterns()))
        } else if size == 0 || size.saturating_add(offset) > FURTHEST_FILL {
            Err("`size` must be at least 1, and `offset` + `size` at most 2^34".into())
        } else if !size.is_multiple_of(pattern) || !offset.is_multiple_of(pattern) {
            Err("`size` and `offset` must be multiples of `pattern`".into())
        } else if call.fills_rows() && self.rows().is_none() {
            Err(format!("{call} needs a `size` that splits into rows of under 2^31 bytes"))
        } else {
            Ok(())
        }
    }
}

/// What a soak does around each launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, Serialize, Deserialize)]
#[cfg_attr(test, derive(VariantArray))]
#[strum(serialize_all = "lowercase")]
pub enum Cycle {
    /// Waits on the last launch's event, and releases it.
    Chain,
    /// Creates a queue, and releases it.
    Queues,
    /// Allocates a buffer, and frees it.
    Buffers,
}

/// `size` launches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Soak {
    pub cycle: Cycle,
    pub memory: Kind,
    pub size: u64,
}

/// `size` bytes in `parts` equal allocations, touched from the first byte to the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Capacity {
    pub memory: Kind,
    pub parts: u64,
    pub size: u64,
}

impl Capacity {
    /// The bytes in use at each measurement. The steps shorten toward the end, where paging begins.
    pub fn steps(&self) -> [u64; 11] {
        [8, 16, 24, 32, 40, 48, 56, 60, 62, 63, 64].map(|share| self.size / 8 * share / 64 * 8)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Trial {
    Fill(Fill),
    Soak(Soak),
    Capacity(Capacity),
}

impl Trial {
    /// What stands where a case's type would: probes work on bytes.
    pub const ELEMENT: &str = "u8";

    /// Reads what [`op`](Self::op) and [`axes_text`](Self::axes_text) write.
    pub fn parse(probe: Probe, op: &str, size: u64, axes: &str) -> Result<Self, String> {
        let pairs = axes.split_whitespace().map(|axis| axis.split_once('=').unwrap_or((axis, "")));
        let mut axes: BTreeMap<&str, &str> = pairs.collect();
        let memory = axes.remove("memory").unwrap_or("buffer").parse()?;
        let mut number = |name, default| {
            let given = axes.remove(name).map_or(Ok(default), str::parse::<u64>);
            given.map_err(|_| format!("the axis `{name}` needs a whole number"))
        };
        let trial = match probe {
            Probe::Fill => Self::Fill(Fill {
                pattern: number("pattern", 1)?,
                offset: number("offset", 0)?,
                zero: number("zero", 0)? != 0,
                tight: number("tight", 0)? != 0,
                ..Fill::new(op.parse()?, memory, size)
            }),
            Probe::Soak => {
                let cycle = op.parse().or(Err("the cycles are chain, queues and buffers"))?;
                Self::Soak(Soak { cycle, memory, size })
            }
            Probe::Capacity => {
                Self::Capacity(Capacity { memory, parts: number("parts", 1)?, size })
            }
        };
        let unknown = axes.keys().next();
        unknown.map_or(Ok(trial), |name| Err(format!("`{name}` is not an axis of {probe}")))
    }

    pub fn fill(&self) -> Option<Fill> {
        if let Self::Fill(fill) = self { Some(*fill) } else { None }
    }

    pub fn probe(&self) -> Probe {
        match self {
            Self::Fill(_) => Probe::Fill,
            Self::Soak(_) => Probe::Soak,
            Self::Capacity(_) => Probe::Capacity,
        }
    }

    /// Bytes, or for a soak launches.
    pub fn size(&self) -> u64 {
        match self {
            Self::Fill(Fill { size, .. })
            | Self::Soak(Soak { size, .. })
            | Self::Capacity(Capacity { size, .. }) => *size,
        }
    }

    pub fn memory(&self) -> Kind {
        match self {
            Self::Fill(Fill { memory, .. })
            | Self::Soak(Soak { memory, .. })
            | Self::Capacity(Capacity { memory, .. }) => *memory,
        }
    }

    /// The call or cycle, which stands where a case's operator would.
    pub fn op(&self) -> String {
        match self {
            Self::Fill(fill) => fill.call.to_string(),
            Self::Soak(soak) => soak.cycle.to_string(),
            Self::Capacity(_) => "touch".into(),
        }
    }

    /// The axes besides the operation and the size, such as `memory=svm pattern=4`.
    pub fn axes_text(&self) -> String {
        let own = match *self {
            Self::Fill(Fill { pattern, offset, zero, tight, .. }) => {
                let offset = if offset == 0 { String::new() } else { format!(" offset={offset}") };
                let zero = if zero { " zero=1" } else { "" };
                format!(" pattern={pattern}{offset}{zero}{}", if tight { " tight=1" } else { "" })
            }
            Self::Soak(_) => String::new(),
            Self::Capacity(capacity) => format!(" parts={}", capacity.parts),
        };
        format!("memory={}{own}", self.memory())
    }

    /// The bytes that it allocates in all, and at once.
    pub fn bytes(&self) -> (u64, u64) {
        match self {
            Self::Fill(fill) => (fill.room(), fill.room()),
            Self::Soak(_) => (SOAK_BYTES, SOAK_BYTES),
            Self::Capacity(capacity) => (capacity.size, capacity.size / capacity.parts),
        }
    }

    /// Whether the trial is a legal use of its calls, which one written by hand may not be.
    pub fn check(&self) -> Result<(), String> {
        match *self {
            Self::Fill(fill) => fill.check(),
            _ if !(1..=LARGEST).contains(&self.size()) => {
                Err("`size` must be from 1 to 2^40".into())
            }
            Self::Capacity(Capacity { parts, .. }) if !(1..=MAX_PARTS).contains(&parts) => {
                Err(format!("`parts` must be from 1 to {MAX_PARTS}"))
            }
            Self::Capacity(Capacity { parts, size, .. }) if !size.is_multiple_of(512 * parts) => {
                Err("`size` must be a multiple of 512 times `parts`".into())
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let unit = if self.probe() == Probe::Soak { "launches" } else { "bytes" };
        write!(f, "{}, {} {unit} ({})", self.op(), self.size(), self.axes_text())
    }
}

/// What a series measures. Memory is in bytes, and bandwidth in bytes a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Serialize, Deserialize)]
#[strum(serialize_all = "kebab-case")]
pub enum Quantity {
    HostMemory,
    DeviceMemory,
    Bandwidth,
}

/// Values after so many launches, or with so many bytes in use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Series {
    pub quantity: Quantity,
    pub points: Vec<(u64, u64)>,
}

/// A trial that was made on a device.
#[derive(Clone, Debug, PartialEq)]
pub struct Tried {
    pub device: String,
    pub trial: Trial,
    pub outcome: Outcome,
    pub series: Vec<Series>,
}
