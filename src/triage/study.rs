//! Turns one confirmed failure into a finding: shrinks it, explains it, and asks other devices.

use std::time::{Duration, Instant};

use super::cause::Cause;
use super::confirm::{Confirmed, Retrial, confirm};
use crate::generate::Mutator;
use crate::model::case::Case;
use crate::model::device::{Device, DeviceKind};
use crate::model::finding::{Finding, Test};
use crate::model::outcome::{Outcome, Traits, Verdict};
use crate::model::sanitizer::Sanitizer;
use crate::run::Job;
use crate::triage::explain::{Experiment, Lab};
use crate::worker::{self, Runner, Watchdog};

/// Experiments on one target, in workers of their own.
pub struct Study<'a> {
    pub(super) job: &'a Job,
    pub(super) target: usize,
    pub(super) mutator: Mutator<'a>,
    /// The faults that are known already; experiments keep off them.
    pub(super) known: &'a [Cause],
    pub(super) runner: Runner,
    /// The time for shrinking, and again for explaining.
    pub(super) budget: Duration,
}

impl<'a> Study<'a> {
    pub fn new(
        job: &'a Job,
        device: &'a Device,
        target: usize,
        known: &'a [Cause],
        seen: &Outcome,
        budget: Duration,
    ) -> Self {
        let mut runner = job.runner(device);
        // Only the tool that reported is asked again.
        runner
            .tools
            .retain(|tool| seen.reporter().is_none_or(|reporter| tool.to_string() == reporter));
        runner.tools.truncate(1);
        let mutator = Mutator {
            target: &job.targets[target],
            device,
            memory_cap: job.settings.space.memory_cap(device),
        };
        Self { job, target, mutator, known, runner, budget }
    }

    pub fn confirm(
        &mut self,
        case: &Case,
        seen: &Outcome,
        history: &[Case],
    ) -> Result<Retrial, worker::Halt> {
        // A hang must outlast a longer watchdog than the search's before it is believed.
        self.runner.watchdog.base = 2 * Watchdog::BASE;
        self.runner.cutoff = None;
        let seconds = self.mutator.seconds(&Case { repeats: 1, ..case.clone() }).unwrap_or(1.0);
        if seen.verdict == Verdict::Hang && self.is_merely_slow(case)? {
            let slow = Outcome::because(
                Verdict::Inconclusive,
                "the kernel is too slow for the watchdog at this size; raise --timeout",
            );
            return Ok(Retrial::Cleared(slow, 0));
        }
        confirm(&mut self.runner, self.target, case, seen, history, seconds)
    }

    /// Whether a much smaller case ends, but so slowly that this one could not have ended in time.
    fn is_merely_slow(&mut self, case: &Case) -> Result<bool, worker::Halt> {
        const SHRINK: u64 = 32;
        let unit = case.shape.wg.max(1);
        let smaller = self.mutator.fitted(
            &Case { repeats: 1, ..case.clone() },
            case.shape.size / unit / SHRINK * unit,
            case.shape.wg,
        );
        let Some(smaller) = smaller
            .first()
            .filter(|smaller| smaller.shape.size > 0 && self.job.settings.timeout.is_none())
        else {
            return Ok(false);
        };
        // The first run holds the builds.
        let mut took = Duration::ZERO;
        for _ in 0..2 {
            let start = Instant::now();
            if self.runner.run(self.target, std::slice::from_ref(smaller))?[0].is_fatal() {
                return Ok(false);
            }
            took = start.elapsed();
        }
        let allowed = Watchdog::BASE.as_secs_f64()
            + Watchdog::SLACK * self.mutator.seconds(case).unwrap_or(0.0);
        Ok(took.as_secs_f64() * SHRINK as f64 > allowed / 3.0)
    }

    pub(super) fn start_clock(&mut self) {
        self.runner.watchdog.base = Watchdog::HASTY;
        self.runner.cutoff = Some(Instant::now() + self.budget);
    }

    fn shows(&self, fault: &Confirmed, case: &Case, outcome: &Outcome) -> bool {
        let Mutator { target, device, .. } = self.mutator;
        outcome.fails_like(&fault.outcome)
            && !self.known.iter().any(|cause| cause.explains(target, device, case, outcome))
    }

    /// Runs each case after those that the fault needs before it.
    pub(super) fn trials(&mut self, fault: &Confirmed, cases: &[Case]) -> Option<Vec<Experiment>> {
        let primed: Vec<Case> =
            cases.iter().flat_map(|case| fault.before.iter().chain([case])).cloned().collect();
        // A batch that dies must be run again to find the owner, at the cost of a second worker.
        let length = if self.is_fatal(fault) && fault.before.is_empty() { 1 } else { usize::MAX };
        let mut outcomes = Vec::new();
        for batch in primed.chunks(length) {
            outcomes.extend(self.runner.run(self.target, batch).ok()?);
        }
        let own = outcomes.into_iter().skip(fault.before.len()).step_by(fault.before.len() + 1);
        Some(
            cases
                .iter()
                .zip(own)
                .map(|(case, outcome)| Experiment {
                    shows: self.shows(fault, case, &outcome),
                    outcome,
                })
                .collect(),
        )
    }

    pub(super) fn is_costly(&self, fault: &Confirmed) -> bool {
        self.is_fatal(fault) || !self.runner.tools.is_empty()
    }

    /// Whether each failure costs a worker.
    fn is_fatal(&self, fault: &Confirmed) -> bool {
        let sticky = self.mutator.device.api.conventions().sticky_errors
            && fault.outcome.verdict == Verdict::ApiError;
        fault.outcome.is_fatal() || sticky
    }

    /// The finding for a confirmed failure, which the search met after `found_after` cases and seconds.
    pub fn cause(mut self, first: Confirmed, found_after: (u64, f64)) -> Cause {
        let (mutator, known, shrinks) = (self.mutator, self.known, self.job.settings.shrink);
        let frugal = self.is_costly(&first)
            || first.hits < first.tries
            || mutator.device.kind == DeviceKind::Simulator;
        let fault =
            shrinks.then(|| self.least(&first, frugal)).flatten().unwrap_or_else(|| first.clone());
        let plain = !shrinks
            || frugal
            || fault.outcome.verdict != Verdict::Mismatch
            || mutator.is_plain(&fault.case);
        let (target, test) = (mutator.target.name(), Test::Reduction(with_repeats(&fault)));
        let mut finding = Finding {
            before: fault.before.clone(),
            sanitizer: self.runner.tools.first().map(Sanitizer::to_string),
            hits: fault.hits,
            tries: fault.tries,
            found_after,
            ..Finding::new(target, &mutator.device.id, test, fault.outcome.clone())
        };
        let (mut samples, mut rule) = (Vec::new(), None);
        if shrinks {
            let claimed = |case: &Case| {
                known
                    .iter()
                    .any(|cause| cause.claims(mutator.target, mutator.device, case, &fault.outcome))
            };
            let quick = self.is_quick(&with_repeats(&fault), &fault);
            let fatal = self.is_fatal(&fault);
            let case = with_repeats(&fault);
            let mut other = Study::new(
                self.job,
                mutator.device,
                self.target,
                known,
                &fault.outcome,
                self.budget,
            );
            let contrast = std::thread::scope(|scope| {
                // Other settings need builds, which can be made meanwhile if timing plays no part.
                let is_light = !frugal
                    && mutator.device.kind == DeviceKind::Cpu
                    && mutator.seconds(&case).is_some_and(|seconds| seconds < 0.001);
                let aside = is_light.then(|| scope.spawn(|| other.contrast(&fault, &case)));
                self.start_clock();
                let run = &mut |cases: &[Case]| self.trials(&fault, cases);
                let (case, first) = (case.clone(), first.case);
                let mut lab = Lab {
                    mutator,
                    case,
                    first,
                    plain,
                    frugal: frugal && !quick,
                    fatal,
                    claimed: &claimed,
                    run,
                };
                if finding.verdict() == Verdict::Mismatch
                    && !finding.is_intermittent()
                    && finding.before.is_empty()
                {
                    finding.explanation = lab.account_for(&fault.outcome);
                }
                (samples, rule) = lab.survey();
                (finding.neighbourhood, finding.nearest_pass) = lab.neighbours(&samples);
                aside.map(|thread| thread.join().expect("no panic in a comparison"))
            });
            contrast.unwrap_or_else(|| self.contrast(&fault, &case)).enter(&mut finding);
        }
        Cause::new(finding, mutator.device, plain, shrinks, rule, samples)
    }

    /// Whether a case that must be repeated is still cheap enough to be tried on many shapes.
    fn is_quick(&self, case: &Case, fault: &Confirmed) -> bool {
        !self.is_costly(fault) && self.mutator.seconds(case).is_some_and(|seconds| seconds < 0.001)
    }

    /// Tries a fault's smallest shape with the type and operator of `like`. If it fails there, gives
    /// what the input must be like.
    pub fn spread(&mut self, cause: &Cause, like: &Case) -> Option<Traits> {
        let least = cause.case();
        let mut like =
            Case { offset: least.offset, poison: least.poison, repeats: 1, ..like.clone() };
        like.variant.params.clone_from(&least.variant.params);
        let mut cases = match cause.plain {
            true => self.mutator.plain(&like, least.shape.size, least.shape.wg),
            false => self.mutator.varied(&like, least.shape.size, least.shape.wg, 200),
        };
        if self.mutator.seconds(cases.first()?)? > 0.01 {
            cases.truncate(3);
        }
        self.start_clock();
        let outcomes = self.runner.run(self.target, &cases).ok()?;
        let traits = outcomes
            .iter()
            .filter(|outcome| outcome.fails_like(&cause.finding.outcome))
            .map(|outcome| outcome.traits);
        traits
            .reduce(Traits::shared_with)
            .map(|needs| if cause.plain { Traits::default() } else { needs })
    }
}

/// The case, repeated often enough that an intermittent fault is all but sure to show.
pub(super) fn with_repeats(fault: &Confirmed) -> Case {
    let by_chance = fault.hits < fault.tries
        && matches!(fault.outcome.verdict, Verdict::Mismatch | Verdict::Overrun);
    Case {
        repeats: if by_chance { (6 * fault.tries / fault.hits).min(5000) } else { 1 },
        ..fault.case.clone()
    }
}
