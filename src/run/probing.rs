//! Runs a probe on one device after another, since each may take all the memory that it is allowed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::recorder::Recorder;
use super::{Done, Event, Fault, SAVE_EVERY};
use crate::model::device::Device;
use crate::model::finding::Reproduced;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::trial::{Probe, Trial, Tried};
use crate::probe::{self, Bounds, Cause, Choice, Order, is_large, show_bytes};
use crate::repro;
use crate::store::{Folder, Mode, Record};
use crate::worker::{self, Halt, Prober};

/// What shrinking may take for each finding.
const SHRINK_TIME: Duration = Duration::from_secs(45);

/// How often one call's small fills, or its large ones, may crash before the rest are left out.
const MAX_CRASHES: usize = 20;

pub enum ProbeWork {
    Search(Probe),
    Replay(Vec<Trial>),
}

pub struct ProbeJob {
    pub work: ProbeWork,
    pub devices: Vec<Device>,
    pub choice: Choice,
    /// What the search may take on each device.
    pub time: Option<Duration>,
    pub timeout: Option<Duration>,
    pub fail_fast: bool,
    pub shrink: bool,
    /// Set to end the job early, with its reports written.
    pub stop: Arc<AtomicBool>,
}

/// A job on one device.
struct Visit<'a> {
    job: &'a ProbeJob,
    bounds: Bounds<'a>,
    prober: Prober<'a>,
    recorder: &'a mut Recorder,
    events: &'a dyn Fn(Event),
    /// Where this device's trials start in the record.
    first: usize,
    /// Each with the cases and seconds after which it was found.
    causes: Vec<(Cause, (u64, f64))>,
}

impl ProbeJob {
    /// Runs the job and writes its reports. `notes` are recorded with it.
    pub fn execute(&self, folder: Folder, notes: Vec<String>, events: &dyn Fn(Event)) -> Done {
        let mode =
            if matches!(self.work, ProbeWork::Search(_)) { Mode::Probe } else { Mode::Replay };
        let mut record = Record::new(mode, 0);
        record.devices.clone_from(&self.devices);
        notes.into_iter().for_each(|note| record.note(note));
        let mut recorder = Recorder { record, folder, cells: 0 };
        let worked =
            (0..self.devices.len()).try_for_each(|at| self.visit(at, &mut recorder, events));
        recorder.record.checkpoint.finished = worked.is_ok() && !self.stop.load(Ordering::Relaxed);
        let written = recorder.finish();
        Done { record: recorder.record, error: worked.and(written).err() }
    }

    fn visit(&self, at: usize, recorder: &mut Recorder, events: &dyn Fn(Event)) -> Result<()> {
        if self.fail_fast && !recorder.record.findings.is_empty() {
            return Ok(());
        }
        let device = &self.devices[at];
        let mut prober = Prober::new(device, self.timeout, &self.stop);
        let free = match prober.free_bytes() {
            Ok(free) => free,
            Err(halt) => {
                note_halt(&mut recorder.record, &halt);
                return Ok(());
            }
        };
        let bounds = Bounds::new(&self.choice, device, free);
        let orders = match &self.work {
            ProbeWork::Search(probe) => probe::plan(*probe, &bounds, self.time),
            ProbeWork::Replay(trials) => trials.iter().copied().map(Order::of).collect(),
        };
        if orders.iter().any(|order| order.trial.probe() != Probe::Soak) {
            let (id, budget) = (&device.id, show_bytes(bounds.budget));
            recorder.record.note(format!("{id}: a trial may take {budget} ({})", bounds.reason));
        }
        if orders.is_empty() {
            recorder.record.note(format!("{}: nothing fits the flags and the device", device.id));
        }
        let first = recorder.record.trials.len();
        let mut visit =
            Visit { job: self, bounds, prober, recorder, events, first, causes: Vec::new() };
        visit.search(at, &orders)?;
        visit.prober.renew();
        std::mem::take(&mut visit.causes).into_iter().try_for_each(|cause| visit.finish(cause))
    }
}

fn note_halt(record: &mut Record, halt: &Halt) {
    if !matches!(halt, Halt::Stopped) {
        record.note(halt.to_string());
    }
}

fn in_fresh_worker(prober: &mut Prober, order: Order) -> Option<Tried> {
    prober.renew();
    prober.attempt(order).ok()
}

impl Visit<'_> {
    fn tried(&self) -> &[Tried] {
        &self.recorder.record.trials[self.first..]
    }

    /// `at` is the device's place among the job's.
    fn search(&mut self, at: usize, orders: &[Order]) -> Result<()> {
        let (job, id) = (self.job, &self.bounds.device.id);
        let (start, mut saved, earlier) =
            (Instant::now(), Instant::now(), self.recorder.record.seconds);
        let weight = |order: &Order| order.trial.bytes().0 as f64;
        let (total, mut behind) = (orders.iter().map(weight).sum::<f64>(), 0.0);
        for (number, &order) in orders.iter().enumerate() {
            // Soaks share the time out among themselves.
            if order.time.is_none() && job.time.is_some_and(|time| start.elapsed() > time) {
                let left = orders.len() - number;
                self.recorder.record.note(format!("{id}: --time ran out with {left} trials left"));
                break;
            }
            let mut tried = match self.attempt(order) {
                Ok(tried) => tried,
                Err(halt) => {
                    note_halt(&mut self.recorder.record, &halt);
                    break;
                }
            };
            self.recorder.record.seconds = earlier + start.elapsed().as_secs_f64();
            if tried.outcome.error() == worker::PANIC {
                let detail = tried.outcome.detail();
                return Err(Fault(format!("a worker panicked on {}: {detail}", tried.trial)).into());
            } else if tried.outcome.verdict.is_finding() {
                self.triage(order, &mut tried)?;
            }
            let verdict = tried.outcome.verdict;
            if matches!(verdict, Verdict::Excluded | Verdict::Unsupported | Verdict::Inconclusive) {
                self.recorder.record.note(format!("{id}: {verdict}: {}", tried.outcome.detail()));
            }
            self.recorder.folder.log_trial(&tried)?;
            self.recorder.record.add_trial(tried);
            if saved.elapsed() > SAVE_EVERY {
                self.recorder.save()?;
                saved = Instant::now();
            }
            behind += weight(&order);
            let done = (at as f64 + behind / total) / job.devices.len() as f64;
            let (cases, findings) =
                (self.recorder.record.cases(), self.recorder.record.findings.len());
            (self.events)(Event::Progress { cases, findings, done });
            if verdict == Verdict::Hang && self.bounds.shuns_hangs() {
                let advice = "--skip leaves that trial out, and --risk-hangs goes on";
                self.recorder.record.note(format!("{id}: the probe stopped at a hang; {advice}"));
                break;
            } else if job.fail_fast && !self.causes.is_empty() {
                break;
            }
        }
        Ok(())
    }

    fn attempt(&mut self, order: Order) -> Result<Tried, Halt> {
        match self.bounds.admit(&order.trial).and_then(|()| self.spare(&order.trial)) {
            Ok(()) => self.prober.attempt(order),
            Err(outcome) => {
                let device = self.bounds.device.id.clone();
                Ok(Tried { device, trial: order.trial, outcome, series: Vec::new() })
            }
        }
    }

    /// Leaves out a fill whose call is missing, or has already cost many workers or a hang.
    fn spare(&self, trial: &Trial) -> Result<(), Outcome> {
        let Trial::Fill(fill) = trial else { return Ok(()) };
        // PoCL 7.1 has USM, but not its memset call.
        let lacking = self.tried().iter().find(|tried| {
            tried.outcome.verdict == Verdict::Unsupported
                && matches!(tried.trial, Trial::Fill(it) if (it.call, it.memory) == (fill.call, fill.memory))
        });
        if let Some(lacking) = lacking {
            return Err(lacking.outcome.clone());
        }
        let alike = |verdict, pattern: Option<u64>| {
            let causes = self.causes.iter().map(|cause| &cause.0);
            let causes = causes.filter(|cause| cause.smallest.outcome.verdict == verdict);
            let is_alike = |other: &&Trial| {
                matches!(other, Trial::Fill(other) if other.call == fill.call
                    && is_large(other) == is_large(fill)
                    && pattern.is_none_or(|pattern| pattern == other.pattern))
            };
            causes.flat_map(|cause| &cause.failures).filter(is_alike).count()
        };
        if alike(Verdict::Crash, None) >= MAX_CRASHES
            || alike(Verdict::Hang, Some(fill.pattern)) > 0
        {
            let detail =
                format!("fills by {} were left out after others crashed or hung", fill.call);
            return Err(Outcome::because(Verdict::Excluded, detail));
        }
        Ok(())
    }

    /// Files a failure under its cause. One that does not show again becomes inconclusive.
    fn triage(&mut self, order: Order, tried: &mut Tried) -> Result<()> {
        let known = self.causes.iter().position(|cause| cause.0.explains(tried));
        // A fall in speed may be another process's doing, whatever else has failed.
        if known.is_none() || tried.outcome.verdict == Verdict::Slowdown {
            let (label, trial) = (tried.outcome.label(), tried.trial);
            (self.events)(Event::Studying(format!("{label} for {trial} on {}", tried.device)));
            let attempt = &mut |order| in_fresh_worker(&mut self.prober, order);
            match Cause::confirm(order, tried, &self.bounds, attempt) {
                None => {
                    let detail =
                        format!("{trial} gave {label}, which fresh workers did not confirm");
                    tried.outcome = Outcome::because(Verdict::Inconclusive, detail);
                    return Ok(());
                }
                Some(cause) if known.is_none() => {
                    let after = (self.recorder.record.cases() + 1, self.recorder.record.seconds);
                    let finding = cause.finding(self.tried(), after);
                    self.causes.push((cause, after));
                    (self.events)(Event::Found(finding.title()));
                    return self.recorder.publish(&finding);
                }
                Some(_) => {}
            }
        }
        known.into_iter().for_each(|at| self.causes[at].0.failures.push(tried.trial));
        Ok(())
    }

    /// Shrinks a cause, and writes and runs its reproducer.
    fn finish(&mut self, (mut cause, after): (Cause, (u64, f64))) -> Result<()> {
        let (tried, device) = (&self.recorder.record.trials[self.first..], self.bounds.device);
        if self.job.shrink {
            let label = cause.smallest.outcome.label();
            (self.events)(Event::Studying(format!("what the {label} on {} needs", device.id)));
            let attempt = &mut |order| in_fresh_worker(&mut self.prober, order);
            cause.shrink(tried, &self.bounds, Instant::now() + SHRINK_TIME, attempt);
        }
        let attempt = &mut |order| in_fresh_worker(&mut self.prober, order);
        if matches!(self.job.work, ProbeWork::Search(_))
            && let Some(crashed) = cause.unguard(&self.bounds, attempt)
        {
            self.recorder.folder.log_trial(&crashed)?;
            self.recorder.record.add_trial(crashed);
        }
        let mut finding = cause.finding(self.tried(), after);
        self.recorder.publish(&finding)?;
        let (trial, folder) = (cause.smallest.trial, self.recorder.folder.path().join("findings"));
        let folder = folder.join(&finding.id);
        repro::write_trial(&folder, device, trial, &finding)?;
        self.prober.renew();
        // The reproducer has none of the worker's caution, so what is free is read once more.
        let fits =
            self.prober.free_bytes().map(|free| free.is_none_or(|free| free > trial.bytes().0));
        self.prober.renew();
        finding.reproduced = match fits {
            _ if self.job.stop.load(Ordering::Relaxed) => Reproduced::NotTried,
            _ if finding.verdict() == Verdict::Hang && self.bounds.shuns_hangs() => {
                Reproduced::NotTried
            }
            Ok(true) => repro::confirm(&folder, device, finding.verdict(), &self.job.stop),
            Ok(false) => Reproduced::CouldNotTell("too little memory was free to run it".into()),
            Err(halt) => Reproduced::CouldNotTell(halt.to_string()),
        };
        self.recorder.publish(&finding)
    }
}
