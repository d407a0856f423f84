//! Turns one confirmed failure into a finding: shrinks it, explains it, and asks other devices.

use std::time::{Duration, Instant};

use super::Job;
use super::cause::Cause;
use super::confirm::{Confirmed, Retrial, confirm};
use crate::case::Case;
use crate::device::{Device, DeviceKind};
use crate::element::Language;
use crate::explain::{Lab, Trial};
use crate::finding::{Comparison, Finding, Status};
use crate::generate::Kin;
use crate::outcome::{Outcome, Traits, Verdict};
use crate::sanitizer::Sanitizer;
use crate::shrink::shrink;
use crate::worker::{self, Runner, Watchdog};

/// Experiments on one target, in workers of their own.
pub struct Study<'a> {
    job: &'a Job,
    target: usize,
    kin: Kin<'a>,
    /// The faults that are known already; experiments keep off them.
    known: &'a [Cause],
    runner: Runner,
    /// The time for shrinking, and again for explaining.
    budget: Duration,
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
        let kin = Kin {
            target: &job.targets[target],
            device,
            memory_cap: job.settings.space.memory_cap(device),
        };
        Self { job, target, kin, known, runner, budget }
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
        let seconds = self.kin.seconds(&Case { repeats: 1, ..case.clone() }).unwrap_or(1.0);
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
        let unit = case.wg.max(1);
        let smaller = self.kin.fitted(
            &Case { repeats: 1, ..case.clone() },
            case.size / unit / SHRINK * unit,
            case.wg,
        );
        let Some(smaller) = smaller
            .first()
            .filter(|smaller| smaller.size > 0 && self.job.settings.timeout.is_none())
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
        let allowed =
            Watchdog::BASE.as_secs_f64() + Watchdog::SLACK * self.kin.seconds(case).unwrap_or(0.0);
        Ok(took.as_secs_f64() * SHRINK as f64 > allowed / 3.0)
    }

    fn start_clock(&mut self) {
        self.runner.watchdog.base = Watchdog::HASTY;
        self.runner.cutoff = Some(Instant::now() + self.budget);
    }

    fn shows(&self, fault: &Confirmed, case: &Case, outcome: &Outcome) -> bool {
        let Kin { target, device, .. } = self.kin;
        outcome.fails_like(&fault.outcome)
            && !self.known.iter().any(|cause| cause.explains(target, device, case, outcome))
    }

    /// Runs each case after those that the fault needs before it.
    fn trials(&mut self, fault: &Confirmed, cases: &[Case]) -> Option<Vec<Trial>> {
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
                .map(|(case, outcome)| Trial { shows: self.shows(fault, case, &outcome), outcome })
                .collect(),
        )
    }

    /// The simplest case that fails at least `hits` times in the repeats of `start`.
    fn shrunk(&mut self, fault: &Confirmed, start: &Case, hits: u32, frugal: bool) -> Case {
        let (kin, known, space) = (self.kin, self.known, &self.job.settings.space);
        let dear = self.is_dear(fault);
        self.start_clock();
        let mut test = |cases: &[Case]| {
            let open = |case: &Case| {
                !known
                    .iter()
                    .any(|cause| cause.claims(kin.target, kin.device, case, &fault.outcome))
            };
            let (places, cases): (Vec<usize>, Vec<Case>) =
                cases.iter().cloned().enumerate().filter(|(_, case)| open(case)).unzip();
            // Where each failure costs a worker, nothing is run after the first.
            let length = if dear { 1 } else { cases.len().max(1) };
            for (start, chunk) in (0..).step_by(length).zip(cases.chunks(length)) {
                if let Some(found) = self
                    .trials(fault, chunk)?
                    .iter()
                    .position(|trial| trial.shows && trial.outcome.hits >= hits)
                {
                    return Some(places[start + found]);
                }
            }
            None
        };
        shrink(kin, space, start, frugal, &mut test)
    }

    /// Shrinks a failure, and confirms the result anew, since the experiments' worker was not fresh.
    fn least(&mut self, first: &Confirmed, frugal: bool) -> Option<Confirmed> {
        let history =
            if first.before.is_empty() { std::slice::from_ref(&first.case) } else { &first.before };
        let mut start = with_repeats(first);
        let mut hits = start.repeats.min(3);
        for frugal in [frugal, true] {
            let least = self.shrunk(first, &start, hits, frugal);
            if least == start {
                return None;
            }
            // A race that shrinks to where it hardly ever shows makes a poor reproducer.
            let often = |fault: &Confirmed| {
                fault.hits * 10 >= fault.tries
                    || fault.hits * first.tries * 4 >= first.hits * fault.tries
            };
            match self.confirm(&least, &first.outcome, history).ok()? {
                Retrial::Confirmed(fault)
                    if often(&fault) && (fault.before.is_empty() || !first.before.is_empty()) =>
                {
                    return Some(*fault);
                }
                _ if self.is_dear(first) => return None,
                _ => (start.repeats, hits) = (start.repeats.max(8) * 2, 6),
            }
        }
        None
    }

    fn is_dear(&self, fault: &Confirmed) -> bool {
        self.is_fatal(fault) || !self.runner.tools.is_empty()
    }

    /// Whether each failure costs a worker.
    fn is_fatal(&self, fault: &Confirmed) -> bool {
        let sticky = self.kin.device.language == Language::Cuda
            && fault.outcome.verdict == Verdict::ApiError;
        fault.outcome.is_fatal() || sticky
    }

    /// The finding for a confirmed failure, which the search met after `found_after` cases and seconds.
    pub fn cause(mut self, first: Confirmed, found_after: (u64, f64)) -> Cause {
        let (kin, known, shrinks) = (self.kin, self.known, self.job.settings.shrink);
        let frugal = self.is_dear(&first)
            || first.hits < first.tries
            || kin.device.kind == DeviceKind::Simulator;
        let fault =
            shrinks.then(|| self.least(&first, frugal)).flatten().unwrap_or_else(|| first.clone());
        let plain = !shrinks
            || frugal
            || fault.outcome.verdict != Verdict::Mismatch
            || kin.is_plain(&fault.case);
        let mut finding = Finding {
            id: String::new(),
            status: Status::New,
            target: kin.target.name().into(),
            device: kin.device.id.clone(),
            case: with_repeats(&fault),
            before: fault.before.clone(),
            outcome: fault.outcome.clone(),
            sanitizer: self.runner.tools.first().map(Sanitizer::to_string),
            hits: fault.hits,
            tries: fault.tries,
            first: first.case.clone(),
            found_after,
            failures: 0,
            scopes: Vec::new(),
            passes_when: None,
            explanation: Vec::new(),
            nearest_pass: None,
            comparisons: Vec::new(),
            neighbourhood: Default::default(),
            reproduced: Default::default(),
            probed: None,
        };
        let (mut samples, mut rule) = (Vec::new(), None);
        if shrinks {
            let claimed = |case: &Case| {
                known.iter().any(|cause| cause.claims(kin.target, kin.device, case, &fault.outcome))
            };
            let frugal = frugal && !self.is_quick(&finding.case, &fault);
            let fatal = self.is_fatal(&fault);
            self.start_clock();
            let run = &mut |cases: &[Case]| self.trials(&fault, cases);
            let mut lab = Lab {
                kin,
                case: finding.case.clone(),
                first: first.case,
                plain,
                frugal,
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
            self.compare(&fault, &mut finding);
        }
        Cause::new(finding, kin.device, plain, shrinks, rule, samples)
    }

    /// Whether a case that must be repeated is still cheap enough to be tried on many shapes.
    fn is_quick(&self, case: &Case, fault: &Confirmed) -> bool {
        !self.is_dear(fault) && self.kin.seconds(case).is_some_and(|seconds| seconds < 0.001)
    }

    /// Tries the smallest case with other build settings, and on the other devices of the run.
    fn compare(&mut self, fault: &Confirmed, finding: &mut Finding) {
        let (device, case) = (self.kin.device, finding.case.clone());
        self.start_clock();
        let on_off = |on| if on { "on" } else { "off" };
        let mut other = case.clone();
        other.variant.optimise ^= true;
        let mut changes =
            vec![(format!("with optimisation {}", on_off(other.variant.optimise)), other)];
        if device.specialises {
            let mut other = case.clone();
            other.variant.specialise ^= true;
            changes.push((
                format!("with PoCL's specialisation {}", on_off(other.variant.specialise)),
                other,
            ));
        }
        changes.retain(|change| self.kin.target.plan(&change.1, device).is_ok());
        for (setting, other) in changes {
            let Some(trial) = self
                .trials(fault, std::slice::from_ref(&other))
                .and_then(|mut trials| trials.pop())
            else {
                break;
            };
            if other.variant.specialise
                && !case.variant.specialise
                && trial.shows
                && finding.before.is_empty()
            {
                // It fails as users run it too, so that is the case to hand them.
                finding.case = other;
                finding.nearest_pass.iter_mut().for_each(|near| near.variant.specialise = true);
                finding.comparisons.push(Comparison {
                    setting: "with PoCL's specialisation off".into(),
                    verdict: fault.outcome.verdict,
                });
            } else {
                finding.comparisons.push(Comparison { setting, verdict: trial.outcome.verdict });
            }
        }
        self.runner.renew();

        // A GPU may be shared, and is not made to hang on purpose.
        let safe = |other: &Device| other.kind != DeviceKind::Gpu || !fault.outcome.is_fatal();
        let others = self.job.devices.iter().filter(|other| {
            other.id != device.id && other.language == device.language && safe(other)
        });
        let mut runners: Vec<Runner> = others.map(|other| self.job.runner(other)).collect();
        let small = case.size.max(case.wg) <= 1 << 12 && fault.outcome.verdict != Verdict::Hang;
        if small
            && device.language == Language::OpenCl
            && device.kind != DeviceKind::Simulator
            && let Ok(oclgrind) = worker::oclgrind()
        {
            let mut runner = self.job.runner(&oclgrind);
            runner.tools = vec![Sanitizer::Oclgrind];
            runners.push(runner);
        }
        // Whether each runtime of another make fails too; two versions of one may share a fault.
        let mut elsewhere = Vec::new();
        for mut runner in runners {
            let mut there = Case {
                repeats: if runner.tools.is_empty() { case.repeats } else { 1 },
                ..finding.case.clone()
            };
            there.variant.specialise = true;
            runner.cutoff = Some(Instant::now() + self.budget);
            let outcome = runner
                .run(self.target, &[&finding.before[..], &[there]].concat())
                .ok()
                .and_then(|mut outcomes| outcomes.pop());
            let Some(outcome) = outcome.filter(|outcome| {
                // A simulator that runs out of time has only shown that it is slow.
                let slow =
                    outcome.verdict == Verdict::Hang && runner.device.kind == DeviceKind::Simulator;
                outcome.verdict.is_judged() && outcome.verdict != Verdict::BuildError && !slow
            }) else {
                continue;
            };
            if runner.device.platform != device.platform {
                elsewhere.push(outcome.fails_like(&fault.outcome) || outcome.reporter().is_some());
            }
            if outcome.reporter().is_some() {
                finding
                    .explanation
                    .push(format!("Oclgrind reports a fault in the kernel: {}.", outcome.error()));
            }
            finding.comparisons.push(Comparison {
                setting: format!("on {}", runner.device.id),
                verdict: outcome.verdict,
            });
        }
        finding.explanation.extend(blame(&elsewhere).map(String::from));
    }

    /// Tries a fault's smallest shape with the type and operator of `like`. If it fails there, gives
    /// what the input must be like.
    pub fn spread(&mut self, cause: &Cause, like: &Case) -> Option<Traits> {
        let least = &cause.finding.case;
        let mut like =
            Case { offset: least.offset, poison: least.poison, repeats: 1, ..like.clone() };
        like.variant.params.clone_from(&least.variant.params);
        let mut cases = match cause.plain {
            true => self.kin.plain(&like, least.size, least.wg),
            false => self.kin.varied(&like, least.size, least.wg, 200),
        };
        if self.kin.seconds(cases.first()?)? > 0.01 {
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
fn with_repeats(fault: &Confirmed) -> Case {
    let by_chance = fault.hits < fault.tries
        && matches!(fault.outcome.verdict, Verdict::Mismatch | Verdict::Overrun);
    Case {
        repeats: if by_chance { (6 * fault.tries / fault.hits).min(5000) } else { 1 },
        ..fault.case.clone()
    }
}

/// What the comparisons say about whose fault it is.
fn blame(fails_elsewhere: &[bool]) -> Option<&'static str> {
    match fails_elsewhere.iter().max()? {
        true => Some("It fails on another runtime too, which points at the code under test."),
        false => Some(
            "No other runtime that was tried fails like this. That points at this runtime, unless \
             the code relies on something that the specification leaves open.",
        ),
    }
}
