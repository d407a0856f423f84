//! Launches a kernel that nobody has described, and tells what it changed in its buffers.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::runtime::{Bound, Built, Runtime, Unbuilt};
use super::{Phase, Progress, cuda, opencl};
use crate::model::api::Api;
use crate::model::case::Memory;
use crate::model::device::Device;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::plan::{Geometry, Kernel};

/// An argument in the wrong role sends accesses far astray. With this much around the buffers, few
/// of them cost a worker.
const ARENA_BYTES: u64 = 96 << 20;
const ARENA_LEAD: u64 = 4 << 20;
const BATCH_BYTES: u64 = 24 << 20;

/// The bytes before each buffer that are watched. No device asks for a greater alignment.
const LEAD: u64 = 4096;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Passed {
    /// `bytes` of global memory: `head`, and then the word `rest` again and again.
    Buffer {
        head: Vec<u8>,
        rest: u64,
        bytes: u64,
    },
    Local(u64),
    Value(Vec<u8>),
    Null,
}

/// One launch, with all that it is given.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RawLaunch {
    pub grid: [u64; 2],
    pub wg: u64,
    /// Bytes of CUDA dynamic shared memory.
    pub shared: u64,
    pub args: Vec<Passed>,
}

/// What a launch did to one of its arguments.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Change {
    /// The buffer, up to the last word that differs.
    pub bytes: Vec<u8>,
    pub before_start: bool,
}

/// What the runtime says of a kernel that it has built.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelFacts {
    pub max_wg: u64,
    pub required_block: Option<[u64; 3]>,
    /// The declaration of each parameter, as far as the runtime tells.
    pub parameters: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Question {
    Build {
        source: String,
        options: Vec<String>,
        name: String,
    },
    /// Launches of the kernel that has this key, and that was built before.
    Launch(u128, Vec<RawLaunch>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Observation {
    Built(KernelFacts),
    /// The compiler's log.
    Rejected(String),
    /// For each launch, a change for each argument.
    Changes(Vec<Vec<Change>>),
    Failed(Outcome),
}

/// A device that is opened at the first question.
#[derive(Default)]
pub enum ObservedDevice {
    #[default]
    Closed,
    OpenCl(Box<Opened<opencl::OpenCl>>),
    Cuda(Box<Opened<cuda::Cuda>>),
}

impl ObservedDevice {
    pub fn answer(
        &mut self,
        device: &Device,
        question: Question,
        progress: Progress,
    ) -> Observation {
        self.try_answer(device, question, progress).unwrap_or_else(Observation::Failed)
    }

    fn try_answer(
        &mut self,
        device: &Device,
        question: Question,
        progress: Progress,
    ) -> Result<Observation, Outcome> {
        *self = match (&mut *self, device.api) {
            (Self::OpenCl(opened), api) => return opened.answer(api, question, progress),
            (Self::Cuda(opened), api) => return opened.answer(api, question, progress),
            (_, Api::Cuda) => Self::Cuda(Opened::new(cuda::Cuda::open(device)?)?.into()),
            _ => Self::OpenCl(Opened::new(opencl::OpenCl::open(device)?)?.into()),
        };
        self.try_answer(device, question, progress)
    }
}

pub struct Opened<R: Runtime> {
    kernels: HashMap<u128, Built<R::Function>>,
    arena: R::Block,
    /// Last, so that its context outlives what was made in it.
    runtime: R,
}

fn span(arg: &Passed) -> u64 {
    if let Passed::Buffer { bytes, .. } = arg { LEAD + bytes.next_multiple_of(LEAD) } else { 0 }
}

impl<R: Runtime> Opened<R> {
    fn new(mut runtime: R) -> Result<Self, Outcome> {
        let arena = runtime.allocate(ARENA_BYTES, Memory::Buffer)?;
        Ok(Self { kernels: HashMap::default(), arena, runtime })
    }

    fn answer(
        &mut self,
        api: Api,
        question: Question,
        progress: Progress,
    ) -> Result<Observation, Outcome> {
        let (key, launches) = match question {
            Question::Build { source, options, name } => {
                return self.build(&Kernel::new(api, source.into(), options, name));
            }
            Question::Launch(key, launches) => (key, launches),
        };
        let (mut changes, mut left) = (Vec::new(), &launches[..]);
        while !left.is_empty() {
            let mut bytes = 0;
            let fitting = left.iter().take_while(|launch| {
                bytes += launch.args.iter().map(span).sum::<u64>();
                bytes <= BATCH_BYTES
            });
            let (batch, rest) = left.split_at(fitting.count());
            if batch.is_empty() {
                return Err(Outcome::because(Verdict::Excluded, "the buffers are too large"));
            }
            changes.extend(self.launch(key, batch, progress)?);
            left = rest;
        }
        Ok(Observation::Changes(changes))
    }

    fn build(&mut self, kernel: &Kernel) -> Result<Observation, Outcome> {
        let built = match self.runtime.build(&[kernel], &|_| {}).remove(0) {
            Ok(built) => built,
            Err(Unbuilt::Rejected(log)) => return Ok(Observation::Rejected(log)),
            Err(Unbuilt::Missing(_)) => {
                let log = format!("the compiler finds no kernel named `{}`", kernel.name);
                return Ok(Observation::Rejected(log));
            }
            Err(Unbuilt::Failed(outcome)) => return Err(outcome),
        };
        let facts = KernelFacts {
            max_wg: built.max_wg,
            required_block: built.required_block,
            parameters: built.parameters.iter().flatten().map(|it| it.text.clone()).collect(),
        };
        self.kernels.insert(kernel.key, built);
        Ok(Observation::Built(facts))
    }

    fn launch(
        &mut self,
        key: u128,
        batch: &[RawLaunch],
        progress: Progress,
    ) -> Result<Vec<Vec<Change>>, Outcome> {
        let Self { kernels, arena, runtime } = self;
        let mut image = Vec::new();
        for arg in batch.iter().flat_map(|launch| &launch.args) {
            if let Passed::Buffer { head, rest, .. } = arg {
                let start = image.len() + LEAD as usize;
                image.extend(rest.to_le_bytes().repeat(span(arg) as usize / 8));
                image[start..][..head.len()].copy_from_slice(head);
            }
        }
        let range = ARENA_LEAD..ARENA_LEAD + image.len() as u64;
        runtime.write(arena, range.start, &image)?;
        progress(Phase::Running { job: None });
        let mut end = range.start;
        for (job, RawLaunch { grid: [x, y], wg, shared, args }) in batch.iter().enumerate() {
            let bind = |arg| {
                let at = end + LEAD;
                end += span(arg);
                match arg {
                    Passed::Buffer { bytes, .. } => {
                        Bound::Window { block: &*arena, at, bytes: *bytes, skip: 0 }
                    }
                    Passed::Local(bytes) => Bound::Local(*bytes),
                    Passed::Value(bytes) => Bound::Struct(bytes.clone()),
                    Passed::Null => Bound::Null,
                }
            };
            let args: Vec<_> = args.iter().map(bind).collect();
            let geometry = Geometry {
                dimensions: if *y > 1 { 2 } else { 1 },
                items: [x * wg, *y, 1],
                block: Some([*wg, 1, 1]),
            };
            runtime.launch(&kernels[&key].function, &geometry, *shared, &args, Some(job))?;
        }
        if let Some((_, failure)) = runtime.finish(progress)?.pop() {
            return Err(failure);
        }
        let (after, mut end) = (runtime.read(arena, &[range])?, 0);
        let mut change = |arg| {
            let place = end..end + span(arg) as usize;
            end = place.end;
            compare(&image[place.clone()], &after[place])
        };
        Ok(batch.iter().map(|launch| launch.args.iter().map(&mut change).collect()).collect())
    }
}

/// The change to a buffer and its lead.
fn compare(before: &[u8], after: &[u8]) -> Change {
    let end_of_change = |before: &[u8], after: &[u8], chunk: usize| {
        let last = before.chunks(chunk).zip(after.chunks(chunk)).rposition(|(a, b)| a != b);
        last.map_or(0, |last| (last + 1) * chunk)
    };
    let (lead, end) = (LEAD as usize, end_of_change(before, after, 256));
    let end = end_of_change(&before[..end], &after[..end], 8);
    Change {
        bytes: after.get(lead..end).unwrap_or_default().to_vec(),
        before_start: before.get(..lead) != after.get(..lead),
    }
}
