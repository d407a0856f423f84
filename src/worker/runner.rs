//! Runs cases in workers under a watchdog, and finds the owner of each death.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::ahead::{self, Ahead};
use super::process::{Halt, Heard, Process};
use super::protocol::{Reply, Request, StreamSetup};
use super::watchdog::{self, Watchdog};
use crate::backend::Phase;
use crate::generate::Round;
use crate::model::case::Case;
use crate::model::device::Device;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::sanitizer::Sanitizer;
use crate::spec::Target;

/// How long a worker may take to open its device.
const OPEN_TIMEOUT: Duration = Duration::from_secs(120);

/// What sets one worker apart from another on the same device.
type WorkerKind = (bool, Option<Sanitizer>);

struct Worker {
    process: Process,
    loaded: HashSet<usize>,
    ahead: Ahead,
    /// How long it took to open the device.
    startup: Duration,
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

/// How a request ended.
type Ended = Result<Vec<Outcome>, Death>;

/// A case of fewer bytes than this cannot be why memory ran out.
const SMALL_BYTES: u64 = 1 << 20;

fn never_again(place: &str, death: &Outcome) -> String {
    format!("{place}: a batch ended in {}, and never did again", death.label())
}

/// No fault raises SIGKILL. The kernel sends it when the machine or a control group has no memory left.
fn was_killed(outcome: &Outcome) -> bool {
    outcome.error() == "SIGKILL"
}

/// Whether a death was the doing of the code under test, so that it counts even if it never recurs.
fn is_own_fault(death: &Outcome) -> bool {
    match death.verdict {
        Verdict::Crash => {
            ["SIGSEGV", "SIGBUS", "SIGABRT", "SIGFPE", "SIGILL", "SIGTRAP"].contains(&death.error())
        }
        verdict => verdict == Verdict::ApiError,
    }
}

/// A death that no case of a batch repeats, as the outcome of the last of them.
fn unowned(mut death: Outcome, cases: usize) -> Outcome {
    death.trouble.get_or_insert_default().detail +=
        &format!("; it was one of a batch of {cases} cases, any of which may be the cause");
    death
}

/// A worker outlives its adapter, but does not see what that printed.
fn add_last_words(outcome: &mut Outcome, process: &mut Process) {
    if let Outcome { verdict: Verdict::Crash, trouble: Some(trouble), .. } = outcome {
        let said = format!("{}\n{}", trouble.detail, process.last_words());
        trouble.detail = said.trim_end().into();
    }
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
    /// The time that libraries have spent on compiling.
    pub compiling: Cell<Duration>,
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
            compiling: Cell::default(),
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

    fn streams_for(&self, target: usize) -> usize {
        if self.targets[target].is_library() { 1 } else { self.streams }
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
        // Libraries and kernels run on different streams, and must not overlap.
        let unlike = |other: usize| self.targets[other].is_library() != target.is_library();
        if self.deadly.contains(&round.target)
            || worker.ahead.targets().any(unlike)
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
        Ok(match self.exchange(self.tools.first().copied(), target, &[case], false)? {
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
            match self.exchange(None, target, batch, true)? {
                Ok(outcomes) => {
                    (0..).zip(outcomes).for_each(|(place, outcome)| settle(place, outcome));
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
            match self.exchange(None, target, &batch[..length], true)? {
                Ok(_) => safe = length,
                Err(death) => (deadly, outcome) = (length, Some(death.outcome)),
            }
        }
        if outcome.is_none() && is_own_fault(&death) {
            settle(batch.len() - 1, unowned(death, batch.len()));
            return Ok(Some(batch.len() - 1));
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
        let plan =
            self.tools.first().and_then(|_| self.targets[target].plan(case, &self.device).ok());
        let suits =
            |tool: &Sanitizer| plan.as_ref().is_none_or(|plan| tool.suits(plan, case.variant.op));
        if !self.tools.is_empty() && !self.tools.iter().any(suits) {
            return Ok((
                Outcome::because(Verdict::Unsupported, "the sanitizer cannot check this type"),
                false,
            ));
        }
        let tools =
            self.tools.iter().copied().filter(suits).map(Some).pad_using(1, |_| None).collect_vec();
        let mut worst = (Outcome::of(Verdict::Excluded), false);
        for tool in tools {
            let result = match self.exchange(tool, target, &[case], true)? {
                Ok(mut outcomes) => (outcomes.remove(0), false),
                Err(death) => (death.outcome, true),
            };
            // Oclgrind 21.10's check of values dies on some kernels, which says nothing about them.
            if tool == Some(Sanitizer::OclgrindValues)
                && result.0.reporter().is_none()
                && result.0.verdict != Verdict::Pass
            {
                let failed = Outcome::because(
                    Verdict::Inconclusive,
                    "Oclgrind could not follow the kernel's values",
                );
                return Ok(if worst.0.verdict.is_judged() { worst } else { (failed, result.1) });
            }
            // A report says more than the wrong result that follows from it.
            if !result.0.verdict.is_judged() || result.0.reporter().is_some() {
                return Ok(result);
            } else if result.0.verdict > worst.0.verdict {
                worst = result;
            }
        }
        Ok(worst)
    }

    /// Has a worker `run` a batch, or else only build its one case.
    fn exchange(
        &mut self,
        tool: Option<Sanitizer>,
        target: usize,
        batch: &[&Case],
        run: bool,
    ) -> Result<Ended, Halt> {
        let (kind, wanted) = ((batch[0].variant.specialise, tool), if run { batch } else { &[] });
        if let Some(result) = self.collect(kind, target, wanted)? {
            return self.excuse_kills(target, batch, result);
        }
        let mut worker = self.workers.remove(&kind).map_or_else(|| self.start(kind), Ok)?;
        worker.load(target, &self.targets[target]);
        let (request, first) = match run {
            true => (Request::Run(target, batch.to_vec()), Phase::Running { job: None }),
            false => (Request::Prepare(target, batch[0]), Phase::Building { job: Some(0) }),
        };
        worker.process.send(&request);
        let mut result = self.watch(&mut worker, None, first, target, batch)?;
        if let Some(tool) = tool {
            // compute-sanitizer prints from a process of its own, a moment after the launch.
            let quiet = Duration::from_millis(if tool.is_oclgrind() { 0 } else { 8 });
            let reports = tool.read(&worker.process.printed.take(quiet));
            self.notes.extend(reports.notes);
            if let Some(mut fault) = reports.faults.into_iter().next() {
                fault.trouble.get_or_insert_default().reporter = Some(tool.to_string());
                match &mut result {
                    Ok(outcomes) => outcomes[0] = fault,
                    Err(death) => death.outcome = fault,
                }
            }
        }
        if let Ok(outcomes) = &mut result {
            self.workers.insert(kind, worker);
            let all_passed =
                self.unexplained.take_if(|(_, suspects)| suspects.clear(target, wanted));
            match all_passed.zip(outcomes.last_mut()) {
                // The rounds of several targets may have run side by side.
                Some(((death, _), last)) if is_own_fault(&death) && self.targets.len() == 1 => {
                    *last = unowned(death, batch.len())
                }
                Some(((death, _), _)) => self.notes.push(never_again(&self.device.id, &death)),
                None => {}
            }
        } else {
            self.deadly.insert(target);
            self.unexplained = None;
        }
        self.excuse_kills(target, batch, result)
    }

    /// Refuses the cases whose process was killed. If a small one was, nothing can be checked here.
    fn excuse_kills(
        &self,
        target: usize,
        batch: &[&Case],
        mut ended: Ended,
    ) -> Result<Ended, Halt> {
        let outcomes = match &mut ended {
            Ok(outcomes) => &mut outcomes[..],
            Err(death) => std::slice::from_mut(&mut death.outcome),
        };
        let each_has_one = outcomes.len() == batch.len();
        for (outcome, case) in outcomes.iter_mut().zip(batch).filter(|it| was_killed(it.0)) {
            let why = "its process was killed, as happens when memory runs out";
            let plan = self.targets[target].plan(case, &self.device);
            if each_has_one && plan.is_ok_and(|plan| plan.bytes() < SMALL_BYTES) {
                let name = self.targets[target].name();
                return Err(Halt::Unusable(format!("{name} cannot run even {case}: {why}")));
            }
            *outcome = Outcome::failed(Verdict::Refused, outcome.error(), why);
        }
        Ok(ended)
    }

    /// The result of `batch`, if it was sent ahead. If it was not, waits until the worker is idle.
    fn collect(
        &mut self,
        kind: WorkerKind,
        target: usize,
        batch: &[&Case],
    ) -> Result<Option<Ended>, Halt> {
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
                    if wanted == Some(ticket) && self.streams_for(target) == 1 {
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
        let mut process = Process::spawn(self.device.address.icd.as_deref(), specialise, tool)?;
        let (device, bare, id) = (self.device.clone(), tool.is_some(), &self.device.id);
        let setup = StreamSetup { device, bare, memory_cap: self.memory_cap };
        process.send(&<Request>::Open(setup.into(), if bare { 1 } else { self.streams }));
        let begun = Instant::now();
        let problem = loop {
            match process.poll(&self.stop, self.cutoff)? {
                Heard::Reply(Reply::Opened(Ok(()))) => {
                    let (loaded, ahead) = Default::default();
                    return Ok(Worker { process, loaded, ahead, startup: begun.elapsed() });
                }
                Heard::Reply(Reply::Opened(Err(message))) => break message,
                Heard::Death(death) => {
                    break format!("opening {id} crashed: {} {}", death.error(), death.detail());
                }
                Heard::Silence if begun.elapsed() < OPEN_TIMEOUT => {}
                _ => break format!("{id} does not answer"),
            }
        };
        let printed = process.printed.text();
        let notes = tool.into_iter().flat_map(|tool| tool.read(&printed).notes);
        Err(Halt::Unusable([problem].into_iter().chain(notes).join(". ")))
    }

    /// Follows a request to its end. The watchdog starts again with each sign of progress.
    fn watch(
        &self,
        worker: &mut Worker,
        ticket: Option<usize>,
        mut phase: Phase,
        target: usize,
        batch: &[&Case],
    ) -> Result<Ended, Halt> {
        let (mut since, mut allowed) = (Instant::now(), None);
        let mut kept = ticket.and_then(|ticket| worker.ahead.take_answer(ticket));
        let (outcome, owner) = loop {
            let heard = match kept.take() {
                Some(reply) => Heard::Reply(reply),
                None => worker.process.poll(&self.stop, self.cutoff)?,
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
                    if let [outcome] = &mut outcomes[..] {
                        add_last_words(outcome, &mut worker.process);
                    }
                    return Ok(Ok(outcomes));
                }
                Heard::Reply(Reply::Phase(Phase::Compiled(time))) => {
                    self.compiling.update(|all| all + time)
                }
                Heard::Reply(Reply::Phase(Phase::Started(time))) => {
                    watchdog::first_call_took(&self.targets[target].text.origin, time)
                }
                Heard::Reply(Reply::Phase(next)) => {
                    (phase, since, allowed) = (next, Instant::now(), None)
                }
                Heard::Reply(Reply::Misdescribed(message)) => {
                    return Err(Halt::Misdescribed(message));
                }
                Heard::Reply(Reply::Broken(mut outcome)) => {
                    add_last_words(&mut outcome, &mut worker.process);
                    break (outcome, None);
                }
                Heard::Death(outcome) => break (outcome, None),
                Heard::Reply(_) => {
                    break (Outcome::failed(Verdict::Crash, "garbled reply", ""), None);
                }
                Heard::Silence => {
                    let allowance = || self.allowance(worker, ticket, &phase, target, batch);
                    let limit = *allowed.get_or_insert_with(allowance);
                    if since.elapsed() >= limit {
                        break watchdog::expiry(&phase, limit);
                    }
                }
            }
        };
        if matches!(phase, Phase::Starting { .. }) && outcome.verdict == Verdict::Hang {
            // It is not waited for as long again.
            watchdog::first_call_took(&self.targets[target].text.origin, Duration::ZERO);
        }
        let death = match phase {
            Phase::Building { job } if self.targets[target].generates() => {
                // Kernels that were built as one program are then tried one by one.
                let owner = job.filter(|_| batch.iter().map(|case| &case.variant).all_equal());
                Death { outcome: watchdog::compiler_fault(outcome), owner }
            }
            Phase::OverLimit { job, outcome: refusal } if outcome.verdict != Verdict::Refused => {
                Death { outcome: refusal, owner: Some(job) }
            }
            _ => Death { outcome, owner },
        };
        Ok(Err(Death { owner: death.owner.filter(|&place| place < batch.len()), ..death }))
    }

    /// How long a worker may be silent in `phase`.
    fn allowance(
        &self,
        worker: &Worker,
        ticket: Option<usize>,
        phase: &Phase,
        target: usize,
        batch: &[&Case],
    ) -> Duration {
        let (watchdog, device) = (self.watchdog.after_startup(worker.startup), &self.device);
        let limit = |target: usize, cases: &[&Case]| {
            let seconds = cases.iter().filter_map(|case| {
                let plan = self.targets[target].plan(case, device).ok()?;
                Some(plan.seconds(device, case, !self.tools.is_empty()) * f64::from(case.repeats))
            });
            watchdog.limit(seconds.sum(), matches!(cases, [case] if case.repeats == 1))
        };
        let own = match *phase {
            Phase::Building { .. } if self.targets[target].generates() => {
                watchdog.generated_build()
            }
            Phase::Building { .. } => watchdog.build.max(device.api.conventions().build_timeout),
            Phase::Running { job: Some(place) } | Phase::OverLimit { job: place, .. } => {
                limit(target, batch.get(place..=place).unwrap_or(batch))
            }
            Phase::Starting { job } => {
                let cases = job.and_then(|place| batch.get(place..=place)).unwrap_or(batch);
                limit(target, cases) + watchdog.first_call(&self.targets[target].text.origin)
            }
            Phase::Running { job: None } | Phase::Compiled(_) | Phase::Started(_) => {
                limit(target, batch)
            }
        };
        // Another stream's round may have taken the device first.
        let beside = worker.ahead.beside(ticket).filter(|_| self.streams_for(target) > 1);
        let others = beside.map(|round| limit(round.target, &round.cases.iter().collect_vec()));
        own + others.map(|limit| limit.saturating_sub(watchdog.base)).sum()
    }
}
