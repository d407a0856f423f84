//! Runs a job's probes on one device after another, since each may take all the memory it is allowed.

use std::time::Instant;

use anyhow::Result;
use itertools::iproduct;

use super::job::{InternalError, Job};
use super::shared::{Event, Shared};
use crate::model::device::{Device, DeviceKind};
use crate::model::finding::{Finding, Reproduced};
use crate::model::outcome::{Outcome, Reason, Verdict};
use crate::model::trial::{Fill, Probe, Trial, Tried};
use crate::probe::{self, Bounds, Order, is_large, show_bytes};
use crate::triage::trial::{TrialStudy, confirm, finding_id};
use crate::worker::{Halt, Runner};

/// How often one call's small fills, or its large ones, may crash before the rest are left out.
const MAX_CRASHES: usize = 20;

/// A number, a probe (or none, for the stored trials) and a device.
pub type ProbeStep<'a> = (u64, Option<Probe>, &'a Device);

/// The steps that are this shard's, and have yet to end.
pub fn steps<'a>(shared: &'a Shared) -> Vec<ProbeStep<'a>> {
    let (job, schedule, record) = (shared.job, &shared.job.schedule, &shared.recorder().record);
    let stored = (!schedule.probes.trials.is_empty()).then_some(None);
    let probes = stored.into_iter().chain(schedule.probes.searches.iter().copied().map(Some));
    let step = |((probe, device), number): ((_, &Device), u64)| {
        let due = schedule.shard.is_none_or(|shard| shard.owns(number))
            && !record.checkpoint.probe_steps.contains(&number)
            && !record.tracking.set_aside.contains_key(&device.id)
            && device.takes_probes()
            && (device.kind != DeviceKind::Simulator || job.targets.is_empty());
        Some((number, probe, job.device(&device.id).filter(|_| due)?))
    };
    iproduct!(probes, &record.devices).zip(0..).filter_map(step).collect()
}

pub fn run(shared: &Shared, steps: &[ProbeStep]) -> Result<()> {
    for &(number, probe, device) in steps.iter().take_while(|_| !shared.job.is_stopped()) {
        match open(shared.job, device) {
            Ok((runner, bounds)) => {
                let (seen, findings) = Default::default();
                ProbeLoop { shared, bounds, runner, seen, findings }.work(probe)?;
            }
            Err(Halt::Stopped) => {}
            Err(halt) => shared.obstruct(halt.to_string()),
        }
        if !shared.job.is_stopped() {
            shared.recorder().record.checkpoint.probe_steps.insert(number);
        }
        shared.stop_if_failed_fast();
    }
    Ok(())
}

fn open<'a>(job: &'a Job, device: &'a Device) -> Result<(Runner, Bounds<'a>), Halt> {
    let mut runner = job.runner(device);
    // Beside targets, `--timeout` is meant for their cases.
    runner.watchdog.fixed.take_if(|_| !job.targets.is_empty());
    let bounds = Bounds::new(&job.schedule.probes.choice, device, runner.free_bytes()?);
    Ok((runner, bounds))
}

/// Makes a trial in a fresh worker. `None` means that the run was stopped or the device is lost.
fn probe_afresh(runner: &mut Runner, order: Order) -> Option<Tried> {
    runner.renew();
    runner.probe(order).ok()
}

/// Makes the trial of a finding with this verdict again, if its probe is part of the job.
pub fn rerun(
    job: &Job,
    trial: Trial,
    verdict: Verdict,
    device: &Device,
) -> Result<Outcome, String> {
    let probes = &job.schedule.probes;
    if !probes.searches.contains(&trial.probe()) && !probes.trials.contains(&trial) {
        return Err("its probe is not in this run".into());
    }
    let (mut runner, bounds) = open(job, device).map_err(|halt| halt.to_string())?;
    if verdict == Verdict::Hang && bounds.avoids_hangs() {
        return Err("a GPU is not made to hang on purpose".into());
    }
    bounds.admit(&trial).map_err(|outcome| outcome.detail().to_owned())?;
    runner.probe(Order::of(trial)).map(|tried| tried.outcome).map_err(|halt| halt.to_string())
}

/// One probe on one device.
struct ProbeLoop<'a> {
    shared: &'a Shared<'a>,
    bounds: Bounds<'a>,
    runner: Runner,
    seen: Vec<Tried>,
    /// Confirmed, and waiting to be studied.
    findings: Vec<Finding>,
}

impl ProbeLoop<'_> {
    fn work(mut self, probe: Option<Probe>) -> Result<()> {
        let (probes, Bounds { device, budget, reason, .. }) =
            (&self.shared.job.schedule.probes, &self.bounds);
        let orders = match probe {
            Some(probe) => probe::plan(probe, &self.bounds, probes.time),
            None => probes.trials.iter().copied().map(Order::of).collect(),
        };
        let id = &device.id;
        if orders.iter().any(|order| order.trial.probe() != Probe::Soak) {
            self.shared.note(format!("{id}: a trial may take {} ({reason})", show_bytes(*budget)));
        } else if orders.is_empty() {
            self.shared.note(format!("{id}: nothing fits the flags and the device"));
        }
        self.search(&orders)?;
        let mut findings = std::mem::take(&mut self.findings).into_iter();
        findings.try_for_each(|finding| self.study(finding, probe.is_some()))
    }

    fn search(&mut self, orders: &[Order]) -> Result<()> {
        let (shared, job, id) = (self.shared, self.shared.job, &self.bounds.device.id);
        let (start, earlier) = (Instant::now(), shared.recorder().record.seconds);
        // What a resumed run has recorded is not made again, which might hang a GPU once more.
        let recorded = shared.recorder().record.trials.clone();
        let (total, mut done) = (orders.iter().map(|it| it.trial.size()).sum::<u64>(), 0);
        for (number, &order) in orders.iter().enumerate() {
            // Soaks share the time out among themselves.
            if order.time.is_none()
                && job.schedule.probes.time.is_some_and(|it| start.elapsed() > it)
            {
                let cut =
                    format!("{id}: --time ran out with {} trials left", orders.len() - number);
                // Running out of time keeps a run from passing only if the user named the trial.
                if job.schedule.probes.trials.contains(&order.trial) {
                    shared.obstruct(cut)
                } else {
                    shared.note(cut)
                }
                break;
            }
            let old = recorded.iter().find(|it| it.trial == order.trial && it.device == *id);
            let mut tried = match old.cloned().map_or_else(|| self.attempt(order), Ok) {
                Ok(tried) => tried,
                Err(Halt::Stopped) => break,
                Err(halt) => {
                    shared.obstruct(halt.to_string());
                    break;
                }
            };
            shared.recorder().record.seconds = earlier + start.elapsed().as_secs_f64();
            self.triage(order, &mut tried)?;
            let verdict = tried.outcome.verdict;
            if verdict == Verdict::Inconclusive && job.is_stopped() {
                break;
            } else if verdict < Verdict::Refused {
                shared.note(format!("{id}: {verdict}: {}", tried.outcome.detail()));
            }
            done += order.trial.size();
            let mut recorder = shared.recorder();
            recorder.progress = done as f64 / total as f64;
            old.map_or_else(|| recorder.enter_trial(&tried), |_| Ok(()))?;
            self.seen.push(tried);
            if verdict == Verdict::Hang && self.bounds.avoids_hangs() {
                let advice = "--skip leaves that trial out, and --risk-hangs goes on";
                recorder.record.note(format!("{id}: the probe stopped at a hang; {advice}"));
                return recorder.save();
            } else if job.has_failed_fast(&recorder.record) {
                break;
            }
        }
        Ok(())
    }

    fn attempt(&mut self, order: Order) -> Result<Tried, Halt> {
        let Order { trial, .. } = order;
        let left_out = self.bounds.admit(&trial).err().or_else(|| self.futile(trial.fill()?));
        let Some(outcome) = left_out else { return self.runner.probe(order) };
        Ok(Tried { device: self.bounds.device.id.clone(), trial, outcome, series: Vec::new() })
    }

    /// The outcome of a fill that is not worth trying: its call is missing, often crashed, or hung.
    fn futile(&self, fill: Fill) -> Option<Outcome> {
        let gave = |verdict| {
            let seen = self.seen.iter().filter(move |it| it.outcome.verdict == verdict);
            let fills = seen.filter_map(|it| Some((it.trial.fill()?, &it.outcome)));
            fills.filter(|(other, _)| other.call == fill.call)
        };
        // PoCL 7.1 has USM, but not its memset call.
        if let Some((_, missing)) = gave(Verdict::Unsupported).find(|it| it.0.memory == fill.memory)
        {
            return Some(missing.clone());
        }
        let alike = |verdict| gave(verdict).filter(|it| is_large(&it.0) == is_large(&fill));
        let detail =
            || format!("fills by {} were left out after others crashed or hung", fill.call);
        let hung = alike(Verdict::Hang).any(|it| it.0.pattern == fill.pattern);
        (hung || alike(Verdict::Crash).count() >= MAX_CRASHES)
            .then(|| Outcome::because(Verdict::Excluded, detail()))
    }

    /// Confirms a failure that no finding explains. One that does not show again becomes inconclusive.
    fn triage(&mut self, order: Order, tried: &mut Tried) -> Result<()> {
        let Tried { device, trial, outcome, .. } = &*tried;
        if outcome.reason() == Some(Reason::Panic) {
            Err(InternalError(format!("a worker panicked on {trial}: {}", outcome.detail())))?;
        }
        let (id, label) = (finding_id(tried), outcome.label());
        let known = self.findings.iter().any(|finding| finding.id == id);
        // A fall in speed may be another process's doing, whatever else has failed.
        if !outcome.verdict.is_finding() || known && outcome.verdict != Verdict::Slowdown {
            return Ok(());
        }
        (self.shared.events)(Event::Studying(format!("{label} for {trial} on {device}")));
        match confirm(order, tried, &self.bounds, &mut |order| {
            probe_afresh(&mut self.runner, order)
        }) {
            None => {
                let detail = format!("{trial} gave {label}, which fresh workers did not confirm");
                if self.shared.job.has_expired() {
                    self.shared.obstruct(format!("{detail} before the deadline"));
                }
                tried.outcome = Outcome::because(Verdict::Inconclusive, detail);
            }
            Some(finding) if !known => {
                let mut recorder = self.shared.recorder();
                let found_after = (recorder.record.cases() + 1, recorder.record.seconds);
                let finding = Finding { found_after, failures: 1, ..finding };
                recorder.publish(&finding)?;
                self.findings.push(finding);
            }
            Some(_) => {}
        }
        Ok(())
    }

    /// Explains and publishes a finding. One that a search met is shrunk first.
    fn study(&mut self, finding: Finding, searched: bool) -> Result<()> {
        let (shared, label, unconfirmed) =
            (self.shared, finding.outcome.label(), finding.unconfirmed);
        let run = &mut |order| probe_afresh(&mut self.runner, order);
        let mut study = TrialStudy::new(finding, &self.seen, &self.bounds, run);
        if searched && shared.job.settings.shrink && !unconfirmed {
            let id = &self.bounds.device.id;
            (shared.events)(Event::Studying(format!("what the {label} on {id} needs")));
            study.shrink();
        }
        if searched && let Some(crashed) = study.try_without_guard() {
            shared.recorder().enter_trial(&crashed)?;
        }
        let mut finding = study.finding();
        let bytes = finding.test.trial().map_or(0, |trial| trial.bytes().0);
        // The reproducer has none of the worker's checks, so what is free is read once more.
        self.runner.renew();
        let untried = match self.runner.free_bytes() {
            _ if finding.verdict() == Verdict::Hang && self.bounds.avoids_hangs() => {
                Some(Reproduced::NotTried)
            }
            Ok(free) if free.is_none_or(|free| free > bytes) => None,
            Ok(_) => Some(Reproduced::CouldNotTell("too little memory was free to run it".into())),
            Err(halt) => Some(Reproduced::CouldNotTell(halt.to_string())),
        };
        self.runner.renew();
        shared.recorder().record.checkpoint.failures.insert(finding.id.clone(), finding.failures);
        shared.publish(&mut finding, untried)
    }
}
