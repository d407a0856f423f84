//! Runs the plans of library targets in adapters: long-lived children that call the library.

mod batch;
mod build;
mod forked;
mod memory;
mod process;
mod protocol;
mod reference;
mod tensors;

use std::io::{Read, Seek};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use foldhash::HashMap;
use itertools::Itertools;
use rustix::stdio::{stderr, stdout};

pub use self::build::{build, is_built};
pub use self::forked::{Forked, SERVER, Spawned, stand_in, stand_in_variables};
pub use self::memory::SharedMemory;
use self::process::AdapterProcess;
use self::protocol::Handshake;
pub use self::protocol::{arrays, request};
pub use self::reference::ReferenceAdapter;
pub use self::tensors::Compared;
use super::fill::{Checked, Image, host};
use super::layout::{self, Layout};
use super::{Judge, Phase, Progress, Results, Task, limits};
use crate::model::adapter::{Adapter, Call, Program};
use crate::model::api::Api;
use crate::model::case::Memory;
use crate::model::check::ReadBack;
use crate::model::device::{Address, Device, DeviceKind, Feature};
use crate::model::input::{Base, Input, PERIOD, Sequence};
use crate::model::outcome::{Outcome, Reason, Verdict};
use crate::model::plan::{Body, Plan};
use crate::model::shape::Shape;
use crate::model::source_line::SourceLine;
use crate::model::trace::Trace;

/// OpenCL runtimes on a CPU use host memory in place only if it starts at a page.
const ALIGNMENT: u64 = 4096;

/// From here on, an adapter that can make its input does so faster than it could be copied.
const FORMULA_BYTES: u64 = 1 << 20;

/// Importing PyTorch from a cold network disk takes about a minute.
const HANDSHAKE_TIME: Duration = Duration::from_secs(120);

/// Each adapter holds a runtime of a hundred megabytes or more.
const MAX_RUNNING: usize = 12;

const QUEUES: &str = "CUDA_DEVICE_MAX_CONNECTIONS";

/// The most lines of an adapter's own output that are shown when it does not start.
const OUTPUT_LINES: usize = 12;

/// The least limit on memory among some control groups and those above them, in either version.
fn cgroup_limit(groups: &str, root: &Path) -> Option<u64> {
    let limits = groups.lines().filter_map(|line| {
        let (_, controllers, group) = line.splitn(3, ':').collect_tuple()?;
        let file = if controllers.is_empty() { "memory.max" } else { "memory.limit_in_bytes" };
        let limit = move |group: &Path| {
            fs::read_to_string(root.join(controllers).join(group).join(file))
                .ok()?
                .trim()
                .parse()
                .ok()
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(limit).min()
    });
    limits.min()
}

/// The one device of libraries that use none.
pub fn host_device() -> Device {
    let info = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let kibibytes = info.split_whitespace().nth(1).and_then(|word| word.parse::<u64>().ok());
    let memory = kibibytes.map_or(4 << 30, |kibibytes| kibibytes << 10);
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let memory = memory.min(cgroup_limit(&groups, Path::new("/sys/fs/cgroup")).unwrap_or(u64::MAX));
    Device {
        id: "host:0".into(),
        name: "this machine, for libraries that use no device".into(),
        kind: DeviceKind::Cpu,
        platform: format!("{} {}", env::consts::OS, env::consts::ARCH),
        compute_units: thread::available_parallelism().map_or(1, |count| count.get() as u64),
        global_memory: memory,
        max_allocation: memory,
        features: vec![Feature::Fp16, Feature::Fp64],
        omits: Vec::new(),
        standards: Vec::new(),
        api: Api::Host,
        driver: String::new(),
        // A function may take a group size all the same; these are a GPU's limits.
        max_wg: 1024,
        max_block: [1024; 3],
        max_grid: [u32::MAX.into(); 3],
        local_memory: 0,
        memories: vec![Memory::Buffer],
        subgroups: Vec::new(),
        specialises: false,
        address: Address::default(),
    }
}

/// Starts an adapter only to hear what it can do. An adapter opens no device before its first case.
pub fn handshake(adapter: &Adapter) -> Result<Handshake, String> {
    let broken = |error| format!("cannot prepare to start the adapter: {error}");
    let (memory, mut log) = (
        SharedMemory::new().map_err(|failure| failure.detail().to_owned())?,
        tempfile::tempfile().map_err(broken)?,
    );
    let command = build::command(adapter)?;
    let started =
        AdapterProcess::start(command, memory.descriptor(), [log.as_fd(); 2], Some(HANDSHAKE_TIME));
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
    /// Whether adapters can open the arena, as far as is known.
    shares: bool,
    /// Whether the worker has others for the same function.
    pub are_extra: bool,
    /// Whether the next case is traced, and the adapter that has been told so.
    pub traces: bool,
    tracing: Option<u128>,
    running: HashMap<u128, AdapterProcess>,
    /// The adapter of an earlier check, which may serve the next function.
    resting: Option<AdapterProcess>,
    image: Image,
    memory: Option<SharedMemory>,
}

/// The kind of a call. A library compiles a kernel for the first of each kind, some of them again for
/// each magnitude of size.
fn class(plan: &Plan) -> (u128, u64, u32) {
    let (key, wg) = plan.builds()[0];
    (key, wg, (plan.buffers[0].count + 1).ilog2())
}

impl Adapters {
    pub fn new(device: &Device, bare: bool) -> Self {
        let (running, image) = Default::default();
        Self {
            device: device.clone(),
            bare,
            shares: true,
            are_extra: false,
            traces: false,
            tracing: None,
            running,
            resting: None,
            image,
            memory: None,
        }
    }

    /// Whether a plan's adapter works on the arena, which a sanitizer could not watch.
    pub fn batches(&self, plan: &Plan) -> bool {
        plan.call().is_some_and(|call| call.adapter.batched) && !self.bare && self.shares
    }

    /// Starts the plan's adapter. An outcome says why it cannot run.
    pub fn prepare(&mut self, plan: &Plan) -> Option<Outcome> {
        self.start(plan, || {}).err()
    }

    pub fn run(&mut self, jobs: &[Task], progress: Progress, judge: Judge) -> Vec<Outcome> {
        let outcome = |(number, job): (usize, &Task)| {
            let attempt = self.attempt(number, job, progress, judge);
            attempt.unwrap_or_else(|failure| self.recover(job.plan, failure))
        };
        jobs.iter().enumerate().map(outcome).collect()
    }

    pub fn lines(&mut self) -> impl Iterator<Item = SourceLine> {
        self.running.values_mut().flat_map(|process| process.lines.drain(..))
    }

    pub fn allow_others(&mut self) -> bool {
        self.running.values_mut().all(AdapterProcess::allows_others)
    }

    /// Ends a check. One of its adapters may stay for the next.
    pub fn rest(&mut self) {
        self.resting = self.running.drain().find_map(|(_, process)| process.rest());
        self.shares = true;
    }

    /// Ends an adapter that a failure has left unusable.
    fn recover(&mut self, plan: &Plan, failure: Outcome) -> Outcome {
        // After most of CUDA's errors, every later call in that process fails too.
        let text = format!("{} {}", failure.error(), failure.detail()).to_lowercase();
        let sticky = self.device.api.dialect().sticky_errors && text.contains("cuda");
        if failure.verdict == Verdict::Crash || failure.verdict.is_finding() && sticky {
            self.running.remove(&call_of(plan).program);
        }
        failure
    }

    /// The replies to cases of named dimensions. `job` names the case if there is only one.
    fn ask(
        &mut self,
        batch: &[Compared],
        job: Option<usize>,
        progress: Progress,
    ) -> Result<Vec<String>, Outcome> {
        let plan = batch[0].plan;
        self.start(plan, || progress(Phase::Building { job }))?;
        let memory = self.memory.as_mut().expect("an adapter has started");
        let request = tensors::request(batch, &[], memory, &mut self.image)?;
        let process = self.running.get_mut(&call_of(plan).program).expect("it has started");
        process.send(&request);
        let line = process.await_line(Duration::ZERO, job, progress)?;
        tensors::replies(&process.only(line)?, batch.len())
    }

    /// Has an adapter call a function and its reference. An error may be that of any of several cases.
    pub fn compare(
        &mut self,
        batch: &[Compared],
        progress: Progress,
    ) -> Result<Vec<Outcome>, Outcome> {
        let outcomes = match self.ask(batch, (batch.len() == 1).then_some(0), progress) {
            Ok(replies) => batch.iter().zip(replies).map(|(it, line)| it.outcome(&line)).collect(),
            Err(failure) if batch.len() > 1 && !blames_no_case(&failure) => return Err(failure),
            Err(failure) => vec![failure; batch.len()],
        };
        Ok(outcomes.into_iter().map(|outcome| self.recover(batch[0].plan, outcome)).collect())
    }

    /// Has an adapter call only the function, for a pair.
    pub fn call(
        &mut self,
        number: usize,
        compared: Compared,
        progress: Progress,
    ) -> Result<Vec<ReadBack>, Outcome> {
        let returned = self.ask(&[compared], Some(number), progress).and_then(|replies| {
            compared.returned(&replies[0], self.memory.as_mut().expect("an adapter has started"))
        });
        returned.map_err(|failure| self.recover(compared.plan, failure))
    }

    /// Tells an adapter, and the libraries that read their own variables, which device to use.
    fn point(&self, command: &mut Command) {
        let Device { api, platform, name, address, .. } = &self.device;
        match api {
            Api::OpenCl => {
                command.env("FOLDFUZZ_DEVICE", format!("{platform}: {name}"));
                command.env("FOLDFUZZ_ORDINAL", address.ordinal.to_string());
                command.env("PYOPENCL_CTX", format!("{}:{}", address.platform, address.ordinal));
            }
            Api::Cuda => {
                let visible = env::var("CUDA_VISIBLE_DEVICES").unwrap_or_default();
                let own = visible.split(',').nth(address.ordinal).filter(|id| !id.is_empty());
                let own = own.map_or(address.ordinal.to_string(), |id| id.trim().into());
                command.env("CUDA_VISIBLE_DEVICES", own);
                // A context with one queue, and not eight, opens and closes in a third of the time.
                if self.are_extra && env::var_os(QUEUES).is_none() {
                    command.env(QUEUES, "1");
                }
            }
            Api::Vulkan | Api::Host => {}
        }
        if self.bare {
            // A sanitizer sees nothing of a stray access within a pool.
            command.env("FOLDFUZZ_SANITIZE", "1").env("PYTORCH_NO_CUDA_MEMORY_CACHING", "1");
        }
    }

    pub fn end_trace(&mut self) -> Option<Trace> {
        self.traces = false;
        let process = self.running.get_mut(&self.tracing.take()?)?;
        process.send("path\n");
        Some(Trace { path: protocol::reply(&process.read().ok()?).ok()?, distances: Vec::new() })
    }

    /// Makes the plan's adapter ready for a case.
    fn start(&mut self, plan: &Plan, starting: impl FnOnce()) -> Result<(), Outcome> {
        self.spawn(plan, starting)?;
        let Call { program, adapter, .. } = call_of(plan);
        if self.traces
            && matches!(adapter.program, Program::Python(_))
            && self.tracing.replace(*program).is_none()
        {
            self.running.get_mut(program).expect("it has started").send("trace\n");
        }
        Ok(())
    }

    fn spawn(&mut self, plan: &Plan, starting: impl FnOnce()) -> Result<(), Outcome> {
        let program = call_of(plan).program;
        if self.running.contains_key(&program) {
            return Ok(());
        }
        starting();
        if self.running.len() >= MAX_RUNNING {
            self.running.clear();
        }
        let unusable = |cause| Outcome::because(Verdict::BuildError, cause);
        let mut command = build::command(&call_of(plan).adapter).map_err(unusable)?;
        self.point(&mut command);
        let memory = match &mut self.memory {
            Some(memory) => memory,
            none => none.insert(SharedMemory::new()?),
        };
        let process = match self.resting.take().and_then(|process| process.wake(&command)) {
            Some(process) => process,
            None => {
                let output = [stdout(), stderr()];
                AdapterProcess::start(command, memory.descriptor(), output, None)
                    .map_err(unusable)?
                    .0
            }
        };
        self.running.insert(program, process);
        Ok(())
    }

    fn attempt(
        &mut self,
        number: usize,
        job: &Task,
        progress: Progress,
        judge: Judge,
    ) -> Result<Outcome, Outcome> {
        let Body::Call { ref call, wg, .. } = job.plan.body else {
            unreachable!("a library's plan")
        };
        if job.memory != Memory::Buffer {
            return Err(Outcome::because(Verdict::Unsupported, "a library allocates for itself"));
        }
        self.check_limits(job.plan, wg)?;
        self.start(job.plan, || progress(Phase::Building { job: Some(number) }))?;

        let size = job.plan.buffers[0].count;
        let short =
            shortened(job).filter(|_| call.adapter.formulas && !call.has_lines && !self.bare);
        let (plan, input) = short.as_ref().map_or((job.plan, job.input), |it| (&it.0, &it.1));
        let layout = Layout::new(&[plan], ALIGNMENT);
        let memory = self.memory.as_mut().expect("an adapter has started");
        memory.reserve(layout.bytes)?;
        let (length, leads) = (memory.contents().len() as u64, &layout.starts[0]);
        let starts = layout.firsts(0, plan);
        self.image.begin();
        let result = plan.outputs[0].cells.buffer;
        for (number, (buffer, &lead)) in plan.buffers.iter().zip(leads).enumerate() {
            // A single total comes back in the reply.
            if call.has_lines || number != result {
                self.image.add(buffer, input, lead, false);
            }
        }
        self.image.predict(0, plan, leads, job.predicted.unwrap_or_default());
        host::write(&self.image, memory.contents());

        let guard = if self.bare { 0 } else { plan.buffers[0].guard };
        let mut request = request(job.plan, job.input, guard, length, &starts);
        let process = self.running.get_mut(&call.program).expect("it has started");
        if process.takes_names {
            request.insert_str(0, &arrays(job.plan, &starts));
        }
        if short.is_some() {
            request.insert_str(0, &protocol::formula(job.input.stream(0), size));
        }
        let compiles =
            self.device.api.dialect().has_devices && process.compiled.insert(class(job.plan));
        let patience = self.device.api.dialect().jit_timeout * compiles.into();
        process.send(&request);
        let line = process.await_line(patience, Some(number), progress)?;
        let bits = protocol::reply(&process.only(line)?)?;

        let cell = &bits.to_le_bytes()[..plan.buffers[result].element.bytes() as usize];
        let Checked { damage, flagged } = host::check(&self.image, memory.contents());
        let shared = &*memory.contents();
        let judge = |results: Results| judge(number, results);
        let mut outcome = match call.has_lines {
            true => layout
                .results(0, job, &flagged)
                .judge(|at| &shared[at.start as usize..at.end as usize], judge),
            false => judge(Results::whole(&[cell])),
        };
        if let Some(detail) = layout.overruns(&[plan], damage).remove(0) {
            outcome.overran(detail);
        }
        Ok(outcome)
    }

    fn check_limits(&self, plan: &Plan, wg: u64) -> Result<(), Outcome> {
        let Device { max_wg, max_allocation, global_memory, .. } = self.device;
        limits::within(wg, "the device's largest group", max_wg)?;
        let allocation = plan.buffers[0].guarded_bytes();
        limits::within(allocation, "the device's largest allocation", max_allocation)?;
        limits::within(layout::footprint(plan, 1), "the device's memory", global_memory)
    }
}

/// Whether an adapter's failure lies with the target, so that every case would meet it.
fn blames_no_case(failure: &Outcome) -> bool {
    failure.verdict == Verdict::BuildError || failure.reason() == Some(Reason::Invalid)
}

fn call_of(plan: &Plan) -> &Call {
    plan.call().expect("the plans of one batch are of one target")
}

/// A plan and an input that hold just one period of a long input's base, if it has a period.
fn shortened(job: &Task) -> Option<(Plan, Input)> {
    let [input, _] = &job.plan.buffers[..] else { return None };
    let base = match &job.input.stream(0).base {
        _ if input.bytes() < FORMULA_BYTES => return None,
        Base::Ramp { .. } => return None,
        Base::Comb(comb) => Base::Flat(comb.rest),
        base => base.clone(),
    };
    let mut plan = job.plan.clone();
    plan.buffers[0].count = PERIOD;
    plan.buffers[0].layout = Some(Shape::new(PERIOD, 1));
    Some((plan, Input { phase: job.input.phase, ..Sequence::from(base).into() }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::system::files::replace;

    #[test]
    fn the_tightest_limit_of_the_control_groups_above_a_process_is_its_memory() {
        let root = tempfile::tempdir().unwrap();
        replace(&root.path().join("job/memory.max"), "4096\n").unwrap();
        replace(&root.path().join("job/step/memory.max"), "max\n").unwrap();
        replace(&root.path().join("memory/memory.limit_in_bytes"), "8192\n").unwrap();
        assert_eq!(cgroup_limit("0::/job/step\n", root.path()), Some(4096));
        assert_eq!(cgroup_limit("5:cpu:/\n4:memory:/unseen\n", root.path()), Some(8192));
        assert_eq!(cgroup_limit("0::/\n", root.path()), None);
    }
}
