//! Runs plans on devices, inside a worker process that is expected to die.

pub mod adapter;
mod builds;
mod cache;
mod cuda;
mod execute;
mod fill;
mod host;
mod layout;
mod limits;
#[cfg(test)]
mod line_tests;
mod opencl;
mod probing;
mod runtime;
mod signature;
mod sim;
#[cfg(test)]
mod tests;
pub mod vulkan;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::builds::KernelFacts;
pub use self::cuda::compile_cuda;
use self::execute::{Batcher, Mode};
pub use self::probing::{BlockContent, Damage, ProbeDevice, open_probe_device};
pub use self::runtime::Unbuilt;
use crate::model::api::Api;
use crate::model::case::Memory;
use crate::model::check::ReadBack;
use crate::model::device::{Device, DeviceKind};
use crate::model::input::Input;
use crate::model::lines::Predicted;
use crate::model::outcome::Outcome;
use crate::model::plan::{Kernel, Plan, Results};
use crate::model::source_line::SourceLine;
use crate::model::trace::Trace;

/// The devices that run `api`, and notes on what is missing.
pub fn list(api: Api) -> (Vec<Device>, Vec<String>) {
    match api {
        Api::OpenCl => opencl::list(),
        Api::Cuda => {
            let (mut devices, mut notes) = cuda::list();
            match simulator() {
                Some(simulator) => devices.push(simulator),
                None => notes.push(format!("CUDA kernels cannot run: {}", cuda::no_compiler())),
            }
            (devices, notes)
        }
        Api::Vulkan => vulkan::list(),
        Api::Host => (vec![adapter::host_device()], Vec::new()),
    }
}

/// The device that interprets CUDA kernels, if there is a compiler for them.
fn simulator() -> Option<Device> {
    cuda::has_compiler().then(sim::device)
}

/// The simulator, made like a GPU whose kernels it can run in that GPU's place.
pub fn simulator_of(gpu: &Device) -> Option<Device> {
    let is_simulated = gpu.kind == DeviceKind::Gpu && gpu.api == Api::Cuda;
    is_simulated.then(simulator).flatten().map(|simulator| simulator.made_like(gpu))
}

/// Compiles a kernel without a device, if its interface has a compiler for that and it is installed.
/// The error is the compiler's log.
pub fn compile(kernel: &Kernel) -> Option<Result<(), String>> {
    match kernel.language.api() {
        Api::Cuda => cuda::has_compiler().then(|| compile_cuda(kernel)),
        Api::OpenCl | Api::Vulkan | Api::Host => None,
    }
}

/// One run of a plan.
#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub plan: &'a Plan,
    pub input: &'a Input,
    pub memory: Memory,
    /// The closed form of its results, if they have one.
    pub predicted: Option<&'a [Predicted]>,
}

/// What the device is busy with, so that a crash or a hang has an owner.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Phase {
    Building {
        job: Option<usize>,
    },
    Running {
        job: Option<usize>,
    },
    /// A function's first call in its process, in which it may set itself up.
    Starting {
        job: Option<usize>,
    },
    /// That call has returned after this long, not counting its compilers.
    Started(Duration),
    /// A library says that it has spent this long on compiling.
    Compiled(Duration),
    /// A launch past the kernel's own limit. `outcome` stands even if the worker dies of it.
    OverLimit {
        job: usize,
        outcome: Outcome,
    },
}

impl Phase {
    /// The same phase, of the job that `owner` gives for its own.
    pub fn owned_by(self, owner: &dyn Fn(Option<usize>) -> Option<usize>) -> Self {
        match self {
            Self::Building { job } => Self::Building { job: owner(job) },
            Self::Running { job } => Self::Running { job: owner(job) },
            Self::Starting { job } => Self::Starting { job: owner(job) },
            Self::Compiled(_) | Self::Started(_) => self,
            Self::OverLimit { job, outcome } => {
                Self::OverLimit { job: owner(Some(job)).unwrap_or(job), outcome }
            }
        }
    }
}

/// Why a batch has no outcomes.
#[derive(Debug)]
pub enum Stop {
    /// The context is unusable, or the error has no known owner. It is the verdict of a lone job.
    Broken(Outcome),
    /// The target file does not fit the kernel.
    Misdescribed(String),
}

impl From<Outcome> for Stop {
    fn from(outcome: Outcome) -> Self {
        Self::Broken(outcome)
    }
}

type Progress<'a> = &'a (dyn Fn(Phase) + Sync);
type Judge<'a> = &'a (dyn Fn(usize, Results) -> Outcome + Sync);

/// An open device.
pub trait Backend {
    /// Builds the plan's first kernel, whatever its arguments. An outcome says why that failed.
    fn inspect(
        &mut self,
        plan: &Plan,
        progress: Progress,
    ) -> Result<Result<KernelFacts, Outcome>, Stop>;

    /// Builds the plan's kernels and checks their signatures. An outcome says why it cannot run.
    fn prepare(&mut self, plan: &Plan) -> Result<Option<Outcome>, Stop>;

    /// Has an adapter call a function of named dimensions and its reference, for each job of a batch.
    fn compare(
        &mut self,
        batch: &[adapter::Compared],
        progress: Progress,
    ) -> Result<Vec<Outcome>, Stop>;

    /// Has it call only the function, as job `number`, and gives what that returned.
    fn call(
        &mut self,
        number: usize,
        compared: adapter::Compared,
        progress: Progress,
    ) -> Result<Vec<ReadBack>, Outcome>;

    /// What it has learnt, since it was last asked, of which lines of the code under test run.
    fn lines(&mut self) -> Vec<SourceLine>;

    /// Whether its Python functions, from what they have done so far, may run in other processes at the same time.
    fn allows_other_adapters(&mut self) -> bool;

    /// Says that its adapters are to be extra ones, of which many start at once.
    fn make_extra(&mut self);

    /// Frees what a check has needed, and leaves the device open for the next.
    fn rest(&mut self);

    /// Starts to note which way the code under test goes.
    fn begin_trace(&mut self);

    /// What it has noted since, if it can tell.
    fn end_trace(&mut self) -> Option<Trace>;

    /// One outcome for each job. `judge` gets a job's number and its results.
    fn run(
        &mut self,
        jobs: &[Task],
        progress: Progress,
        judge: Judge,
    ) -> Result<Vec<Outcome>, Stop>;
}

/// With `bare`, each buffer is an allocation of its exact size, for a sanitizer to watch.
pub fn open(device: &Device, bare: bool) -> Result<Box<dyn Backend>, String> {
    let mode = match device.kind {
        _ if bare && !device.interprets_ptx() => Mode::Bare,
        DeviceKind::Gpu => Mode::FillOnDevice,
        DeviceKind::Cpu | DeviceKind::Simulator => Mode::FillOnHost,
    };
    open_as(device, mode)
        .map_err(|failure| format!("cannot open {}: {}", device.id, failure.detail()))
}

fn open_as(device: &Device, mode: Mode) -> Result<Box<dyn Backend>, Outcome> {
    Ok(match device.api {
        Api::OpenCl => Box::new(Batcher::new(opencl::OpenCl::open(device)?, device, mode)?),
        _ if device.interprets_ptx() => {
            Box::new(Batcher::new(sim::Simulator::default(), device, mode)?)
        }
        Api::Cuda => Box::new(Batcher::new(cuda::Cuda::open(device)?, device, mode)?),
        Api::Vulkan => {
            Box::new(Batcher::new(vulkan::Vulkan::open(device, mode == Mode::Bare)?, device, mode)?)
        }
        Api::Host => Box::new(Batcher::new(host::Host::default(), device, mode)?),
    })
}
