//! Runs cases in workers under a watchdog, and finds the owner of each death.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::process::{Heard, Process, Setting};
use super::protocol::{Reply, Request};
use crate::backend::Phase;
use crate::case::Case;
use crate::device::Device;
use crate::element::Language;
use crate::outcome::{Outcome, Verdict};
use crate::sanitizer::Sanitizer;
use crate::target::Target;

/// The error of a case that was given up because its build would not end.
pub const SLOW_BUILD: &str = "slow build";

/// How often a waiting supervisor looks at the clock and the stop flag.
const TICK: Duration = Duration::from_millis(50);

/// Why cases could not be run at all.
#[derive(Debug, thiserror::Error)]
pub enum Halt {
    #[error("stopped")]
    Stopped,
    #[error("{0}")]
    Misdescribed(String),
    /// The device cannot be opened, or no worker can be started.
    #[error("{0}")]
    Unusable(String),
}

/// How long a case may take before it is called a hang.
#[derive(Clone, Copy, Debug)]
pub struct Watchdog {
    /// What the user allows each case. Otherwise it gets `base` and `SLACK` times its estimate.
    pub fixed: Option<Duration>,
    pub base: Duration,
    pub build: Duration,
}

impl Watchdog {
    pub const BASE: Duration = Duration::from_secs(3);
    pub const SLACK: f64 = 100.0;
    /// Enough for a small case, once it is known that the kernel does hang.
    pub const HASTY: Duration = Duration::from_millis(400);
}

/// What sets one worker apart from another on the same device.
type Flavour = (bool, Option<Sanitizer>);

struct Worker {
    process: Process,
    loaded: HashSet<usize>,
}

/// A request that ended with its worker.
struct Death {
    outcome: Outcome,
    /// The number of the case to blame, if it is known.
    owner: Option<usize>,
}

pub struct Runner {
    pub device: Device,
    pub watchdog: Watchdog,
    /// The sanitizers that each case runs under in turn; none for an ordinary run.
    pub tools: Vec<Sanitizer>,
    /// When to give up waiting, whatever is running.
    pub cutoff: Option<Instant>,
    /// What happened that is no case's verdict.
    pub notes: Vec<String>,
    targets: Vec<Arc<Target>>,
    memory_cap: u64,
    stop: Arc<AtomicBool>,
    workers: HashMap<Flavour, Worker>,
}

impl Runner {
    pub fn new(
        device: Device,
        targets: Vec<Arc<Target>>,
        watchdog: Watchdog,
        memory_cap: u64,
        stop: Arc<AtomicBool>,
    ) -> Self {
        let (tools, notes, workers) = Default::default();
        Self { device, watchdog, tools, cutoff: None, notes, targets, memory_cap, stop, workers }
    }

    /// Ends the workers, so that the next case meets a fresh one.
    pub fn renew(&mut self) {
        self.workers.clear();
    }

    /// Builds a case's kernels without running them. A pass says that they build.
    pub fn prepare(&mut self, target: usize, case: &Case) -> Result<Outcome, Halt> {
        let flavour = (case.variant.specialise, self.tools.first().copied());
        Ok(match self.exchange(flavour, target, &Request::Prepare(target, case), &[case])? {
            Ok(mut outcomes) => outcomes.remove(0),
            Err(death) => death.outcome,
        })
    }

    /// The outcome of every case.
    pub fn run(&mut self, target: usize, cases: &[Case]) -> Result<Vec<Outcome>, Halt> {
        let mut outcomes = vec![None; cases.len()];
        while outcomes.contains(&None) {
            self.advance(target, cases, &mut outcomes)?;
        }
        Ok(outcomes.into_iter().flatten().collect())
    }

    /// Fills in missing outcomes until a worker dies. Returns the number of the case that killed it.
    pub fn advance(
        &mut self,
        target: usize,
        cases: &[Case],
        outcomes: &mut [Option<Outcome>],
    ) -> Result<Option<usize>, Halt> {
        let pending = (0..cases.len()).filter(|&number| outcomes[number].is_none());
        let (specialised, general): (Vec<usize>, Vec<usize>) =
            pending.partition(|&number| cases[number].variant.specialise);
        for numbers in [general, specialised] {
            let batch = numbers.iter().map(|&number| &cases[number]).collect_vec();
            let mut settle = |place: usize, outcome| outcomes[numbers[place]] = Some(outcome);
            if let Some(place) = self.advance_alike(target, &batch, &mut settle)? {
                return Ok(Some(numbers[place]));
            }
        }
        Ok(None)
    }

    fn advance_alike(
        &mut self,
        target: usize,
        batch: &[&Case],
        settle: &mut dyn FnMut(usize, Outcome),
    ) -> Result<Option<usize>, Halt> {
        let mut death = None;
        if batch.len() > 1 && self.tools.is_empty() {
            match self.attempt(target, batch, None)? {
                Ok(outcomes) => {
                    outcomes
                        .into_iter()
                        .enumerate()
                        .for_each(|(place, outcome)| settle(place, outcome));
                    return Ok(None);
                }
                Err(Death { outcome, owner: Some(place) }) => {
                    settle(place, outcome);
                    return Ok(Some(place));
                }
                Err(Death { outcome, owner: None }) => death = Some(outcome),
            }
        }
        for (place, case) in batch.iter().enumerate() {
            let (outcome, died) = self.alone(target, case)?;
            settle(place, outcome);
            if died {
                return Ok(Some(place));
            }
        }
        let Some(death) = death else { return Ok(None) };
        // No case dies alone. If the batch dies again, the last of its shortest deadly start is blamed.
        let (mut safe, mut deadly, mut outcome) = (0, batch.len() + 1, None);
        while deadly - safe > 1 {
            let length = if outcome.is_none() { batch.len() } else { (safe + deadly) / 2 };
            self.renew();
            match self.attempt(target, &batch[..length], None)? {
                Ok(_) => safe = length,
                Err(death) => (deadly, outcome) = (length, Some(death.outcome)),
            }
        }
        let Some(outcome) = outcome else {
            let (name, device) = (self.targets[target].name(), &self.device.id);
            self.notes.push(format!(
                "{name} on {device}: a batch ended in {}, and never did again",
                death.label()
            ));
            return Ok(None);
        };
        settle(deadly - 1, outcome);
        Ok(Some(deadly - 1))
    }

    /// One case under each tool, until one of them objects. Also says whether a worker died.
    fn alone(&mut self, target: usize, case: &Case) -> Result<(Outcome, bool), Halt> {
        let tools = if self.tools.is_empty() {
            vec![None]
        } else {
            self.tools.iter().copied().map(Some).collect()
        };
        let mut worst = (Outcome::of(Verdict::Excluded), false);
        for tool in tools {
            let result = match self.attempt(target, &[case], tool)? {
                Ok(mut outcomes) => (outcomes.remove(0), false),
                Err(death) => (death.outcome, true),
            };
            // A report says more than the wrong result that follows from it.
            if !result.0.verdict.is_judged() || result.0.reporter().is_some() {
                return Ok(result);
            } else if result.0.verdict > worst.0.verdict {
                worst = result;
            }
        }
        Ok(worst)
    }

    fn attempt(
        &mut self,
        target: usize,
        batch: &[&Case],
        tool: Option<Sanitizer>,
    ) -> Result<Result<Vec<Outcome>, Death>, Halt> {
        let flavour = (batch[0].variant.specialise, tool);
        self.exchange(flavour, target, &Request::Run(target, batch.to_vec()), batch)
    }

    fn exchange(
        &mut self,
        flavour: Flavour,
        target: usize,
        request: &Request<&Case>,
        batch: &[&Case],
    ) -> Result<Result<Vec<Outcome>, Death>, Halt> {
        let mut worker = match self.workers.remove(&flavour) {
            Some(worker) => worker,
            None => self.start(flavour)?,
        };
        if worker.loaded.insert(target) {
            worker.process.send(&<Request>::Load(target, self.targets[target].text.clone()));
        }
        worker.process.send(request);
        let first = match request {
            Request::Prepare(..) => Phase::Building { job: Some(0) },
            _ => Phase::Running { job: None },
        };
        let mut result = self.watch(&mut worker.process, first, target, batch)?;
        if let Some(tool) = flavour.1 {
            // compute-sanitizer prints from a process of its own, a moment after the launch.
            let quiet = Duration::from_millis(if tool == Sanitizer::Oclgrind { 0 } else { 8 });
            let reports = tool.read(&worker.process.take_output(quiet));
            self.notes.extend(reports.notes);
            if let Some(mut fault) = reports.faults.into_iter().next() {
                fault.trouble.get_or_insert_default().reporter = Some(tool.to_string());
                *result
                    .as_mut()
                    .map_or_else(|death| &mut death.outcome, |outcomes| &mut outcomes[0]) = fault;
            }
        }
        if result.is_ok() {
            self.workers.insert(flavour, worker);
        }
        Ok(result)
    }

    fn start(&self, (specialise, tool): Flavour) -> Result<Worker, Halt> {
        let wrapper =
            tool.map(Sanitizer::command).transpose().map_err(Halt::Unusable)?.unwrap_or_default();
        let setting =
            Setting { icd: self.device.address.icd.clone(), unspecialised: !specialise, wrapper };
        let mut process =
            Process::spawn(&setting).map_err(|error| Halt::Unusable(format!("{error:#}")))?;
        let (device, bare) = (self.device.clone().into(), tool.is_some());
        process.send(&Request::<Case>::Open { device, bare, memory_cap: self.memory_cap });
        let end = Instant::now() + Duration::from_secs(120);
        let problem = loop {
            match self.listen(&mut process)? {
                Heard::Reply(Reply::Opened(Ok(()))) => {
                    return Ok(Worker { process, loaded: HashSet::new() });
                }
                Heard::Reply(Reply::Opened(Err(message))) => break message,
                Heard::Death(death) => {
                    break format!(
                        "opening {} crashed: {} {}",
                        self.device.id,
                        death.error(),
                        death.detail()
                    );
                }
                Heard::Silence if Instant::now() < end => {}
                _ => break format!("{} does not answer", self.device.id),
            }
        };
        let notes = tool
            .map(|tool| tool.read(&process.take_output(Duration::ZERO)).notes)
            .unwrap_or_default();
        Err(Halt::Unusable([problem].into_iter().chain(notes).join(". ")))
    }

    fn listen(&self, process: &mut Process) -> Result<Heard, Halt> {
        let now = Instant::now();
        if self.stop.load(Ordering::Relaxed) || self.cutoff.is_some_and(|cutoff| now > cutoff) {
            return Err(Halt::Stopped);
        }
        Ok(process.listen(now + TICK))
    }

    /// Follows a request to its end. The watchdog starts again with each sign of progress.
    fn watch(
        &self,
        process: &mut Process,
        mut phase: Phase,
        target: usize,
        batch: &[&Case],
    ) -> Result<Result<Vec<Outcome>, Death>, Halt> {
        let mut since = Instant::now();
        let mut allowed = None;
        let (outcome, owner) = loop {
            match self.listen(process)? {
                Heard::Reply(Reply::Outcomes(outcomes)) if outcomes.len() == batch.len() => {
                    return Ok(Ok(outcomes));
                }
                Heard::Reply(Reply::Phase(next)) => {
                    (phase, since, allowed) = (next, Instant::now(), None)
                }
                Heard::Reply(Reply::Misdescribed(message)) => {
                    return Err(Halt::Misdescribed(message));
                }
                Heard::Reply(Reply::Broken(outcome)) | Heard::Death(outcome) => {
                    break (outcome, None);
                }
                Heard::Reply(_) => {
                    break (Outcome::failed(Verdict::Crash, "garbled reply", ""), None);
                }
                Heard::Silence => {
                    let limit =
                        *allowed.get_or_insert_with(|| self.allowance(&phase, target, batch));
                    let waited =
                        humantime::format_duration(Duration::from_millis(limit.as_millis() as u64));
                    match phase {
                        _ if since.elapsed() < limit => {}
                        Phase::Building { job } => {
                            let detail = format!("the runtime was still compiling after {waited}");
                            break (
                                Outcome::failed(Verdict::Inconclusive, SLOW_BUILD, detail),
                                job,
                            );
                        }
                        Phase::Running { job } => {
                            break (
                                Outcome::because(
                                    Verdict::Hang,
                                    format!("no result after {waited}"),
                                ),
                                job,
                            );
                        }
                        Phase::OverLimit { .. } => break (Outcome::of(Verdict::Hang), None),
                    }
                }
            }
        };
        let death = match phase {
            Phase::OverLimit { job, outcome: refusal } if outcome.verdict != Verdict::Refused => {
                Death { outcome: refusal, owner: Some(job) }
            }
            _ => Death { outcome, owner },
        };
        Ok(Err(Death { owner: death.owner.filter(|&place| place < batch.len()), ..death }))
    }

    fn allowance(&self, phase: &Phase, target: usize, batch: &[&Case]) -> Duration {
        let cases = match *phase {
            // nvcc takes minutes over a file that instantiates many templates.
            Phase::Building { .. } if self.device.language == Language::Cuda => {
                return self.watchdog.build.max(Duration::from_secs(600));
            }
            Phase::Building { .. } => return self.watchdog.build,
            Phase::Running { job: Some(place) } | Phase::OverLimit { job: place, .. } => {
                batch.get(place..=place).unwrap_or(batch)
            }
            Phase::Running { job: None } => batch,
        };
        let estimate = |case: &&Case| {
            let plan = self.targets[target].plan(case, &self.device);
            plan.map_or(0.0, |plan| {
                plan.seconds(&self.device, case, !self.tools.is_empty()) * f64::from(case.repeats)
            })
        };
        let estimate = Duration::from_secs_f64(cases.iter().map(estimate).sum::<f64>().min(1e4));
        match (self.watchdog.fixed, cases) {
            (Some(fixed), [case]) if case.repeats == 1 => fixed,
            (Some(fixed), _) => fixed + 10 * estimate,
            (None, _) => self.watchdog.base + estimate.mul_f64(Watchdog::SLACK),
        }
    }
}
