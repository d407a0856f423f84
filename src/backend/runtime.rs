//! What the executor needs from each API.

use std::ops::Range;

use itertools::Itertools;

use super::Progress;
use super::signature::{self, Parameter};
use crate::model::case::Memory;
use crate::model::element::{Bits, Element, Scalar};
use crate::model::outcome::{Outcome, Verdict};
use crate::model::plan::{Geometry, Kernel, Launch, Plan};
use crate::model::source_line::SourceLine;
use crate::model::trace::Trace;

/// A kernel that is ready to launch, and what the runtime says about it.
pub struct Built<F> {
    pub function: F,
    /// `None` where the runtime cannot tell even their number.
    pub parameters: Option<Vec<Parameter>>,
    pub max_wg: u64,
    /// The only group shape that the kernel accepts, if it names one.
    pub required_block: Option<[u64; 3]>,
    /// The bytes of local memory that it declares.
    pub local_bytes: u64,
}

#[derive(Clone, Debug)]
pub enum Unbuilt {
    /// The compiler's log.
    Rejected(String),
    /// The source builds, and has these kernels but not the one wanted.
    Missing(Vec<String>),
    /// The target file does not fit the kernel.
    Misdescribed(String),
    /// The runtime failed, or has no compiler.
    Failed(Outcome),
}

impl Unbuilt {
    /// Why the kernel of this name was not built.
    pub fn reason(self, name: &str) -> String {
        match self {
            Self::Rejected(text) | Self::Misdescribed(text) => text,
            Self::Failed(outcome) => outcome.detail().into(),
            Self::Missing(names) => {
                let names = names.iter().map(|name| format!("`{name}`"));
                let names = names.pad_using(1, |_| "no kernel at all".into()).join(", ");
                format!("the source has no kernel named `{name}`; it has {names}")
            }
        }
    }
}

impl From<Outcome> for Unbuilt {
    fn from(outcome: Outcome) -> Self {
        Self::Failed(outcome)
    }
}

/// The part of a window that a kernel may use.
#[derive(Clone, Copy)]
pub struct Usable {
    pub name: &'static str,
    pub bytes: u64,
    pub is_read_only: bool,
    /// Whether it holds results that are judged.
    pub is_result: bool,
    /// Whether an access outside it is a fault, which it is not in the guesses of a draft.
    pub is_strict: bool,
}

impl Usable {
    pub fn of(plan: &Plan, buffer: usize) -> Self {
        let own = &plan.buffers[buffer];
        let is_result = plan.outputs.iter().any(|output| output.cells.buffer == buffer);
        Self {
            name: own.role,
            bytes: own.bytes(),
            is_read_only: own.read_only,
            is_result,
            is_strict: plan.margin == 0,
        }
    }
}

/// An argument, with its buffer found.
pub enum Bound<'a, B> {
    /// A pointer to `skip` bytes into the `bytes` that start `at` an offset in `block`.
    Window {
        block: &'a B,
        at: u64,
        bytes: u64,
        skip: u64,
        /// `None` for a buffer of foldfuzz's own.
        usable: Option<Usable>,
    },
    Local(u64),
    Value(Element, Bits),
    Struct(&'a [(Scalar, Bits)]),
    Null,
}

/// The widest element: four components of eight bytes.
pub type ValueBytes = [u8; 32];

/// An element with `bits` in every component.
pub fn value_bytes(element: Element, bits: Bits) -> ValueBytes {
    let mut bytes = ValueBytes::default();
    for slot in 0..element.slots() {
        // Each write's spare high bytes are zero, and the next one covers them.
        let at = (slot * element.scalar.bytes()) as usize;
        bytes[at..at + 8].copy_from_slice(&bits.to_le_bytes());
    }
    bytes
}

/// One in-order queue on one device. An error is the outcome of the case that caused it.
pub trait Runtime {
    type Block;
    type Function;

    /// The most jobs that are worth queueing at once.
    fn batch_jobs(&self) -> usize;

    /// The alignment of an allocation.
    fn alignment(&self) -> u64;

    /// Calls `starting` with a kernel's place in `kernels` before each compilation.
    fn build(
        &mut self,
        kernels: &[&Kernel],
        starting: &(dyn Fn(usize) + Sync),
    ) -> Vec<Result<Built<Self::Function>, Unbuilt>>;

    /// Says in a sentence how a launch's arguments do not fit its kernel.
    fn check_arguments(
        built: &Built<Self::Function>,
        plan: &Plan,
        launch: &Launch,
    ) -> Result<(), String> {
        built.parameters.as_ref().map_or(Ok(()), |own| signature::check(own, plan, launch))
    }

    fn allocate(&mut self, bytes: u64, memory: Memory) -> Result<Self::Block, Outcome>;

    /// The name under which an adapter can open a block, once all that was queued is done.
    fn share(&mut self, _: &Self::Block) -> Result<String, Outcome> {
        Err(Outcome::because(Verdict::Unsupported, "an adapter cannot open this device's memory"))
    }

    fn write(&mut self, block: &Self::Block, at: u64, bytes: &[u8]) -> Result<(), Outcome>;

    /// The bytes of `ranges`, end to end, once the queue has run dry.
    fn read(&mut self, block: &Self::Block, ranges: &[Range<u64>]) -> Result<&[u8], Outcome>;

    /// Lets the host read and change a block's first `bytes`.
    fn map<T>(
        &mut self,
        block: &Self::Block,
        bytes: u64,
        visit: impl FnOnce(&mut [u8]) -> T,
    ) -> Result<T, Outcome>;

    /// Queues a launch, for `job` unless it is foldfuzz's own. That of a job may wait for [`submit`](Self::submit).
    fn launch(
        &mut self,
        function: &Self::Function,
        geometry: &Geometry,
        shared: u64,
        args: &[Bound<Self::Block>],
        job: Option<usize>,
    ) -> Result<(), Outcome>;

    /// Starts the launches of the kernels under test. They must not run beside those of another queue:
    /// a correct kernel may count on having the whole device, as for a barrier across its groups.
    fn submit(&mut self) -> Result<(), Outcome> {
        Ok(())
    }

    /// Waits for every launch, and returns the jobs whose launches failed after being queued.
    fn finish(&mut self, progress: Progress) -> Result<Vec<(usize, Outcome)>, Outcome>;

    /// The lines of each kernel that has reached new ones since it was last asked, if it can tell.
    fn lines(&mut self) -> Vec<SourceLine> {
        Vec::new()
    }

    fn begin_trace(&mut self) {}

    /// Which way the last job went, if it can tell.
    fn end_trace(&mut self) -> Option<Trace> {
        None
    }

    /// Whether a launch may fail only because an earlier one did.
    fn failures_spread(&self) -> bool {
        true
    }
}
