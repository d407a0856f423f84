//! Runs cases in workers under a watchdog, and finds the owner of each death.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::ahead::{self, Ahead};
use super::process::{Heard, Process, Setting};
use super::protocol::{Reply, Request};
use super::watchdog::{self, Watchdog};
use crate::backend::Phase;
use crate::generate::Round;
use crate::model::case::Case;
use crate::model::device::Device;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::sanitizer::Sanitizer;
use crate::spec::Target;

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

/// What sets one worker apart from another on the same device.
type WorkerKind = (bool, Option<Sanitizer>);

struct Worker {
    process: Process,
    loaded: HashSet<usize>,
    ahead: Ahead,
}

impl Worker {
    fn load(&mut self, number: usize, target: &Target) {
        if self.loaded.insert(number) {
            self.process.send(&<Request>::Load(number, target.text.clone()));
        }
    }
}

/// A request that ended with its worker.
struct Death {
    outcome: Outcome,
    /// The number of the case to blame, if it is known.
    owner: Option<usize>,
}

fn never_again(place: &str, death: &Outcome) -> String {
    format!("{place}: a batch ended in {}, and never did again", death.label())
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
    workers: HashMap<WorkerKind, Worker>,
    streams: usize,
    /// Targets that have cost a worker. Their rounds are not sent ahead.
    deadly: HashSet<usize>,
    /// A death among rounds that were sent ahead, and those of them that have yet to run again.
    unexplained: Option<(Outcome, Ahead)>,
}

impl Runner {
    pub fn new(
        device: Device,
        targets: Vec<Arc<Target>>,
        watchdog: Watchdog,
        memory_cap: u64,
        stop: Arc<AtomicBool>,
    ) -> Self {
        Self {
            streams: ahead::streams(&device),
            device,
            watchdog,
            tools: Vec::new(),
            cutoff: None,
            notes: Vec::new(),
            targets,
            memory_cap,
            stop,
            workers: HashMap::new(),
            deadly: HashSet::new(),
            unexplained: None,
        }
    }

    /// Ends the workers, so that the next case meets a fresh one.
    pub fn renew(&mut self) {
        self.workers.clear();
    }

    /// How many rounds are worth having in hand, the current one included.
    pub fn prefetch_depth(&self) -> usize {
        self.streams + 1
    }

    /// Sends a round that will be asked for soon, so that the device need not wait for it. This
    /// changes no outcome. Says whether later rounds may follow it.
    pub fn prefetch(&mut self, round: &Arc<Round>) -> bool {
        let Some(first) = round.cases.first() else { return true };
        let Some(worker) = self.workers.get_mut(&(first.variant.specialise, None)) else {
            return false;
        };
        if worker.ahead.holds(round) {
            return true;
        }
        let target = &self.targets[round.target];
        if self.deadly.contains(&round.target)
            || !ahead::suits(round, target, &self.device, self.memory_cap)
        {
            return false;
        }
        worker.load(round.target, target);
        worker.process.send(&worker.ahead.add(round));
        true
    }

    /// Builds a case's kernels without running them. A pass says that they build.
    pub fn prepare(&mut self, target: usize, case: &Case) -> Result<Outcome, Halt> {
        let kind = (case.variant.specialise, self.tools.first().copied());
        Ok(match self.exchange(kind, target, &Request::Prepare(target, case), &[case])? {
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
            let place = format!("{} on {}", self.targets[target].name(), self.device.id);
            self.notes.push(never_again(&place, &death));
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
        let kind = (batch[0].variant.specialise, tool);
        self.exchange(kind, target, &Request::Run(target, batch.to_vec()), batch)
    }

    fn exchange(
        &mut self,
        kind: WorkerKind,
        target: usize,
        request: &Request<&Case>,
        batch: &[&Case],
    ) -> Result<Result<Vec<Outcome>, Death>, Halt> {
        let wanted = if matches!(request, Request::Run(..)) { batch } else { &[] };
        if let Some(result) = self.collect(kind, target, wanted)? {
            return Ok(result);
        }
        let mut worker = match self.workers.remove(&kind) {
            Some(worker) => worker,
            None => self.start(kind)?,
        };
        worker.load(target, &self.targets[target]);
        worker.process.send(request);
        let first = match request {
            Request::Prepare(..) => Phase::Building { job: Some(0) },
            _ => Phase::Running { job: None },
        };
        let mut result = self.watch(&mut worker, None, first, target, batch)?;
        if let Some(tool) = kind.1 {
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
            self.workers.insert(kind, worker);
            let all_passed =
                self.unexplained.take_if(|(_, suspects)| suspects.clear(target, wanted));
            self.notes.extend(all_passed.map(|(death, _)| never_again(&self.device.id, &death)));
        } else {
            self.deadly.insert(target);
            self.unexplained = None;
        }
        Ok(result)
    }

    /// The result of `batch`, if it was sent ahead. If it was not, waits until the worker is idle.
    fn collect(
        &mut self,
        kind: WorkerKind,
        target: usize,
        batch: &[&Case],
    ) -> Result<Option<Result<Vec<Outcome>, Death>>, Halt> {
        let Some(mut worker) = self.workers.remove(&kind) else { return Ok(None) };
        let wanted = worker.ahead.find(target, batch);
        let mut found = None;
        for (ticket, round) in worker.ahead.until(wanted) {
            let (cases, phase) = (round.cases.iter().collect_vec(), worker.ahead.phase(ticket));
            match self.watch(&mut worker, Some(ticket), phase, round.target, &cases)? {
                Ok(outcomes) if wanted == Some(ticket) => {
                    worker.ahead.forget_through(ticket);
                    found = Some(Ok(outcomes));
                }
                Ok(outcomes) => worker.ahead.keep(ticket, Reply::Outcomes(outcomes)),
                Err(death) => {
                    self.deadly.extend(worker.ahead.targets());
                    // One stream takes its rounds in order, so this one is to blame.
                    if wanted == Some(ticket) && self.streams == 1 {
                        return Ok(Some(Err(death)));
                    }
                    // A silence that does not recur was only slowness.
                    if !matches!(death.outcome.verdict, Verdict::Hang | Verdict::Inconclusive) {
                        self.unexplained = Some((death.outcome, worker.ahead));
                    }
                    return Ok(None);
                }
            }
        }
        self.workers.insert(kind, worker);
        Ok(found)
    }

    fn start(&self, (specialise, tool): WorkerKind) -> Result<Worker, Halt> {
        let wrapper =
            tool.map(Sanitizer::command).transpose().map_err(Halt::Unusable)?.unwrap_or_default();
        let setting =
            Setting { icd: self.device.address.icd.clone(), unspecialised: !specialise, wrapper };
        let mut process =
            Process::spawn(&setting).map_err(|error| Halt::Unusable(format!("{error:#}")))?;
        let (device, bare) = (self.device.clone().into(), tool.is_some());
        let (memory_cap, streams) = (self.memory_cap, if bare { 1 } else { self.streams });
        process.send(&Request::<Case>::Open { device, bare, memory_cap, streams });
        let end = Instant::now() + Duration::from_secs(120);
        let problem = loop {
            match self.listen(&mut process)? {
                Heard::Reply(Reply::Opened(Ok(()))) => {
                    return Ok(Worker { process, loaded: HashSet::new(), ahead: Ahead::default() });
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
        worker: &mut Worker,
        ticket: Option<usize>,
        mut phase: Phase,
        target: usize,
        batch: &[&Case],
    ) -> Result<Result<Vec<Outcome>, Death>, Halt> {
        let mut since = Instant::now();
        let mut allowed = None;
        let mut kept = ticket.and_then(|ticket| worker.ahead.take_answer(ticket));
        let (outcome, owner) = loop {
            let heard = match kept.take() {
                Some(reply) => Heard::Reply(reply),
                None => self.listen(&mut worker.process)?,
            };
            match heard {
                Heard::Reply(Reply::Ahead(own, reply)) if ticket == Some(own) => {
                    kept = Some(*reply)
                }
                Heard::Reply(Reply::Ahead(other, reply)) => {
                    worker.ahead.keep(other, *reply);
                    since = Instant::now();
                }
                Heard::Reply(Reply::Outcomes(mut outcomes)) if outcomes.len() == batch.len() => {
                    // A worker outlives its adapter, but does not see what that printed.
                    if let [Outcome { verdict: Verdict::Crash, trouble: Some(trouble), .. }] =
                        &mut outcomes[..]
                    {
                        let said = format!("{}\n{}", trouble.detail, worker.process.last_words());
                        trouble.detail = said.trim_end().into();
                    }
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
                    let limit = *allowed.get_or_insert_with(|| {
                        // Another stream's round may have taken the device first.
                        let beside = worker.ahead.beside(ticket).filter(|_| self.streams > 1);
                        let others = beside.map(|round| {
                            let cases = round.cases.iter().collect_vec();
                            self.allowance(&Phase::Running { job: None }, round.target, &cases)
                                .saturating_sub(self.watchdog.base)
                        });
                        self.allowance(&phase, target, batch) + others.sum()
                    });
                    if since.elapsed() >= limit {
                        break watchdog::expiry(&phase, limit);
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
        self.watchdog.allowance(phase, self.device.api, batch, |case| {
            let plan = self.targets[target].plan(case, &self.device);
            plan.map_or(0.0, |plan| plan.seconds(&self.device, case, !self.tools.is_empty()))
        })
    }
}
