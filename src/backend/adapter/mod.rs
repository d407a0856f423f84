//! Runs the plans of library targets in adapters: long-lived children that call the library.

mod build;
mod memory;
mod process;
mod protocol;

use std::collections::hash_map::Entry;
use std::io::{Read, Seek};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use foldhash::{HashMap, HashSet};
use itertools::Itertools;

pub use self::build::{build, is_built};
use self::memory::Shared;
use self::process::Process;
use self::protocol::Handshake;
use super::layout::{self, Layout};
use super::paint::{Painting, host};
use super::{Job, Judge, Phase, Progress, Results, limits};
use crate::adapter::{Adapter, Call, Program};
use crate::case::{AUTO, Memory};
use crate::device::{Address, Device, DeviceKind, Feature};
use crate::element::Language;
use crate::input::{Base, Input, PERIOD, Stream};
use crate::outcome::{Outcome, Verdict};
use crate::plan::{Contents, Plan};

/// OpenCL runtimes on a CPU use host memory in place only if it starts at a page.
const ALIGNMENT: u64 = 4096;

/// From here on, an adapter that can make its input does so faster than it could be copied.
const FORMULA_BYTES: u64 = 1 << 20;

/// Importing PyTorch from a cold network disk takes about a minute.
const HANDSHAKE_TIME: Duration = Duration::from_secs(120);

/// Each adapter holds a runtime of a hundred megabytes or more.
const MOST_RUNNING: usize = 12;

/// The most lines of an adapter's own output that are shown when it does not start.
const OUTPUT_LINES: usize = 12;

/// The one device of libraries that use none.
pub fn host_device() -> Device {
    let info = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let kibibytes = info.split_whitespace().nth(1).and_then(|word| word.parse::<u64>().ok());
    let memory = kibibytes.map_or(4 << 30, |kibibytes| kibibytes << 10);
    Device {
        id: "host:0".into(),
        name: "this machine, for libraries that use no device".into(),
        kind: DeviceKind::Cpu,
        platform: format!("{} {}", env::consts::OS, env::consts::ARCH),
        compute_units: thread::available_parallelism().map_or(1, |count| count.get() as u64),
        global_memory: memory,
        max_allocation: memory,
        features: vec![Feature::Fp16, Feature::Fp64],
        standards: Vec::new(),
        language: Language::Host,
        driver: String::new(),
        // A function may take a group size all the same; these are a GPU's limits.
        max_wg: 1024,
        max_block: [1024; 3],
        max_grid: [u32::MAX.into(); 3],
        local_memory: 0,
        memories: vec![Memory::Buffer],
        specialises: false,
        address: Address::default(),
    }
}

/// Starts an adapter only to hear what it can do. An adapter opens no device before its first case.
pub fn handshake(adapter: &Adapter) -> Result<Handshake, String> {
    let broken = |error| format!("cannot prepare to start the adapter: {error}");
    let (memory, mut log) = (Shared::new().map_err(broken)?, tempfile::tempfile().map_err(broken)?);
    let mut command = build::command(adapter)?;
    command.stdout(log.try_clone().map_err(broken)?).stderr(log.try_clone().map_err(broken)?);
    let started = Process::start(command, memory.descriptor(), Some(HANDSHAKE_TIME));
    started.map(|(_, handshake)| handshake).map_err(|cause| {
        let mut output = Vec::new();
        let _ = log.rewind().and_then(|()| log.take(1 << 20).read_to_end(&mut output));
        let output = String::from_utf8_lossy(&output);
        [cause.as_str()].into_iter().chain(output.lines().tail(OUTPUT_LINES)).join("\n")
    })
}

/// Says in one line why an adapter cannot start, if a quick look shows that it cannot.
pub fn lacks(adapter: &Adapter) -> Option<String> {
    let cause = match adapter.program {
        Program::Compiled(compiler) => build::preprocess(adapter, compiler).err(),
        _ => handshake(adapter).err(),
    };
    cause?.lines().next().map(str::to_owned)
}

/// The adapters of one worker.
pub struct Adapters {
    device: Device,
    /// Whether a sanitizer watches, so that allocations must be exact.
    bare: bool,
    running: HashMap<u128, Process>,
    /// The reductions, group sizes and magnitudes that a library has had its chance to compile.
    compiled: HashSet<(u128, u64, u32)>,
    painting: Painting,
    memory: Option<Shared>,
}

/// How long a library's first call of a kind may compile before the watchdog for a hang starts.
/// On OpenCL it is less than a search allows a build, or a hang would pass for a slow build.
fn compile_time(language: Language) -> Duration {
    Duration::from_secs(if language == Language::Cuda { 60 } else { 25 })
}

fn out_of_memory(error: std::io::Error) -> Outcome {
    Outcome::because(Verdict::Unsupported, format!("cannot share the input: {error}"))
}

impl Adapters {
    pub fn new(device: &Device, bare: bool) -> Self {
        let (running, compiled, painting) = Default::default();
        Self { device: device.clone(), bare, running, compiled, painting, memory: None }
    }

    /// Starts the plan's adapter. An outcome says why it cannot run.
    pub fn prepare(&mut self, plan: &Plan) -> Option<Outcome> {
        self.start(plan, || {}).err()
    }

    pub fn run(&mut self, jobs: &[Job], progress: Progress, judge: Judge) -> Vec<Outcome> {
        let outcome = |(number, job): (usize, &Job)| {
            self.attempt(number, job, progress, judge).unwrap_or_else(|failure| {
                // After most of CUDA's errors, every later call in that process fails too.
                let sticky = self.device.language == Language::Cuda
                    && format!("{} {}", failure.error(), failure.detail())
                        .to_lowercase()
                        .contains("cuda");
                if failure.verdict == Verdict::Crash || failure.verdict.is_finding() && sticky {
                    self.running.remove(&job.plan.launches[0].kernel.program);
                    self.compiled.clear();
                }
                failure
            })
        };
        jobs.iter().enumerate().map(outcome).collect()
    }

    /// Tells an adapter, and the libraries that read their own variables, which device to use.
    fn point(&self, command: &mut Command) {
        let Device { language, platform, name, address, .. } = &self.device;
        match language {
            Language::OpenCl => {
                command.env("FOLDFUZZ_DEVICE", format!("{platform}: {name}"));
                command.env("FOLDFUZZ_ORDINAL", address.ordinal.to_string());
                command.env("PYOPENCL_CTX", format!("{}:{}", address.platform, address.ordinal));
            }
            Language::Cuda => {
                let visible = env::var("CUDA_VISIBLE_DEVICES").unwrap_or_default();
                let own = visible.split(',').nth(address.ordinal).filter(|id| !id.is_empty());
                let own = own.map_or(address.ordinal.to_string(), |id| id.trim().into());
                command.env("CUDA_VISIBLE_DEVICES", own);
            }
            Language::Host => {}
        }
        if self.bare {
            // A sanitizer sees nothing of a stray access within a pool.
            command.env("FOLDFUZZ_SANITIZE", "1").env("PYTORCH_NO_CUDA_MEMORY_CACHING", "1");
        }
    }

    fn start(&mut self, plan: &Plan, starting: impl FnOnce()) -> Result<(), Outcome> {
        let program = plan.launches[0].kernel.program;
        if self.running.contains_key(&program) {
            return Ok(());
        }
        starting();
        if self.running.len() >= MOST_RUNNING {
            self.running.clear();
            self.compiled.clear();
        }
        let unusable = |cause| Outcome::because(Verdict::BuildError, cause);
        let mut command = build::command(&call_of(plan).adapter).map_err(unusable)?;
        self.point(&mut command);
        let memory = match &mut self.memory {
            Some(memory) => memory,
            none => none.insert(Shared::new().map_err(out_of_memory)?),
        };
        if let Entry::Vacant(place) = self.running.entry(program) {
            place.insert(Process::start(command, memory.descriptor(), None).map_err(unusable)?.0);
        }
        Ok(())
    }

    fn attempt(
        &mut self,
        number: usize,
        job: &Job,
        progress: Progress,
        judge: Judge,
    ) -> Result<Outcome, Outcome> {
        let (call, launch) = (call_of(job.plan), &job.plan.launches[0]);
        if job.memory != Memory::Buffer {
            return Err(Outcome::because(Verdict::Unsupported, "a library allocates for itself"));
        }
        self.check_limits(job.plan)?;
        let building = || progress(Phase::Building { job: Some(number) });
        self.start(job.plan, building)?;

        let size = job.plan.buffers[0].count;
        let short = shortened(job).filter(|_| call.adapter.formulas && !self.bare);
        let (plan, input) = short.as_ref().map_or((job.plan, job.input), |it| (&it.0, &it.1));
        let layout = Layout::new(&[plan], ALIGNMENT);
        let memory = self.memory.as_mut().expect("an adapter has started");
        memory.reserve(layout.bytes).map_err(out_of_memory)?;
        let operands = call.reduction.op.operands();
        let mut places = [memory.bytes, 0, 0];
        self.painting.begin();
        for (operand, buffer) in plan.buffers[..operands].iter().enumerate() {
            let start = layout.starts[0][operand];
            self.painting.add(buffer, input, start, false);
            places[1 + operand] = start + buffer.lead * buffer.element.bytes();
        }
        host::paint(&self.painting, memory.contents());

        let wg = launch.geometry.block.map_or(AUTO, |block| block[0]);
        let guard = if self.bare { 0 } else { plan.buffers[0].guard };
        let mut request = protocol::request(call, job.plan, wg, guard, places);
        if short.is_some() {
            request.insert_str(0, &protocol::formula(job.input.stream(0), size));
        }
        // Libraries compile a kernel when it is first called, and some again for larger inputs.
        let class = (launch.kernel.key, wg, (size + 1).ilog2());
        let compiles = self.device.language != Language::Host && self.compiled.insert(class);
        let process = self.running.get_mut(&launch.kernel.program).expect("it has started");
        if compiles {
            building();
        }
        process.send(&request);
        if !compiles || !process.answers_within(compile_time(self.device.language)) {
            progress(Phase::Running { job: Some(number) });
        }
        let bits = protocol::reply(&process.read()?)?;

        let cell = &bits.to_le_bytes()[..plan.buffers[operands].element.bytes() as usize];
        let part = |wanted: bool| if wanted { cell } else { &[] };
        let (values, positions) = (part(plan.values.is_some()), part(plan.positions.is_some()));
        let mut outcome = judge(number, Results { values, positions });
        let damage = host::check(&self.painting, memory.contents());
        if let Some(detail) = layout.overruns(&[plan], damage).remove(0) {
            outcome.overran(detail);
        }
        Ok(outcome)
    }

    fn check_limits(&self, plan: &Plan) -> Result<(), Outcome> {
        let Device { max_wg, max_allocation, global_memory, .. } = self.device;
        let wg = plan.launches[0].geometry.wg();
        limits::within(wg, "the device's largest group", max_wg)?;
        let allocation = plan.buffers[0].guarded_bytes();
        limits::within(allocation, "the device's largest allocation", max_allocation)?;
        limits::within(layout::footprint(plan, 1), "the device's memory", global_memory)
    }
}

fn call_of(plan: &Plan) -> &Call {
    plan.call().expect("the plans of one batch are of one target")
}

/// A plan and an input that hold just one period of a long input's base, if it has a period.
fn shortened(job: &Job) -> Option<(Plan, Input)> {
    let [input, _] = &job.plan.buffers[..] else { return None };
    let base = match &job.input.stream(0).base {
        _ if input.bytes() < FORMULA_BYTES => return None,
        Base::Ramp { .. } => return None,
        Base::Comb(comb) => Base::Flat(comb.rest),
        base => base.clone(),
    };
    let mut plan = job.plan.clone();
    plan.buffers[0].count = PERIOD;
    plan.buffers[0].contents = Contents::Input { operand: 0, size: PERIOD };
    Some((plan, Input { phase: job.input.phase, ..Stream::from(base).into() }))
}
