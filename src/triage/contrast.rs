//! Tries a fault's smallest case with other build settings and on other devices, to tell whose it is.

use std::time::Instant;

use super::confirm::Confirmed;
use super::study::Study;
use crate::model::api::Api;
use crate::model::case::{Case, Memory};
use crate::model::device::{Device, DeviceKind};
use crate::model::finding::{Comparison, Finding};
use crate::model::outcome::{Outcome, Verdict};
use crate::model::sanitizer::Sanitizer;
use crate::worker::{self, Runner};

/// What the comparisons showed.
#[derive(Default)]
pub struct Contrast {
    comparisons: Vec<Comparison>,
    sentences: Vec<String>,
    /// Whether a case that PoCL had not specialised fails as its users run it too.
    fails_specialised: bool,
}

impl Contrast {
    pub fn enter(self, finding: &mut Finding) {
        if self.fails_specialised {
            let cases = finding.nearest_pass.iter_mut().chain(finding.test.case_mut());
            cases.for_each(|case| case.variant.specialise = true);
        }
        finding.comparisons.extend(self.comparisons);
        finding.explanation.extend(self.sentences);
    }
}

impl Study<'_> {
    pub(super) fn contrast(&mut self, fault: &Confirmed, case: &Case) -> Contrast {
        let mut contrast = Contrast::default();
        self.vary_settings(fault, case, &mut contrast);
        self.runner.renew();
        // Whether each runtime of another make fails too; two versions of one may share a fault.
        let mut elsewhere = Vec::new();
        for mut runner in self.other_runners(fault, case) {
            runner.cutoff = Some(Instant::now() + self.budget);
            let Some(outcome) = outcome_on(&mut runner, self.target, fault, case) else { continue };
            let device = &runner.device;
            let alike = outcome.fails_like(&fault.outcome) || outcome.reporter().is_some();
            // A runtime that fails in another way speaks for neither side.
            let tells = alike || outcome.verdict == Verdict::Pass;
            if tells && device.platform != self.mutator.device.platform {
                elsewhere.push(alike);
            }
            if outcome.reporter().is_some() {
                let report = outcome.error();
                contrast
                    .sentences
                    .push(format!("Oclgrind reports a fault in the kernel: {report}."));
            }
            let setting = format!("on {}", device.id);
            contrast.comparisons.push(Comparison { setting, verdict: outcome.verdict });
        }
        contrast.sentences.extend(blame(&elsewhere).map(String::from));
        contrast
    }

    fn vary_settings(&mut self, fault: &Confirmed, case: &Case, contrast: &mut Contrast) {
        let (target, device) = (self.mutator.target, self.mutator.device);
        let on_off = |on| if on { "on" } else { "off" };
        let mut other = case.clone();
        other.variant.optimise ^= true;
        let mut changes =
            vec![(format!("with optimisation {}", on_off(other.variant.optimise)), other)];
        if device.specialises {
            let mut other = case.clone();
            other.variant.specialise ^= true;
            let setting =
                format!("with PoCL's specialisation {}", on_off(other.variant.specialise));
            changes.push((setting, other));
        }
        changes.retain(|change| target.plan(&change.1, device).is_ok());
        self.start_clock();
        for (mut setting, other) in changes {
            let trials = self.trials(fault, std::slice::from_ref(&other));
            let Some(trial) = trials.and_then(|mut trials| trials.pop()) else { break };
            let specialised = other.variant.specialise && !case.variant.specialise;
            if specialised && trial.shows && fault.before.is_empty() {
                // That is the case to hand to users, so the two change places.
                contrast.fails_specialised = true;
                setting = "with PoCL's specialisation off".into();
            }
            contrast.comparisons.push(Comparison { setting, verdict: trial.outcome.verdict });
        }
    }

    /// The run's other devices, and Oclgrind if the case is small enough for it.
    fn other_runners(&self, fault: &Confirmed, case: &Case) -> Vec<Runner> {
        let device = self.mutator.device;
        // A GPU may be shared, and is not made to hang, or to migrate memory, on purpose.
        let harmless = !fault.outcome.is_fatal() && case.variant.memory != Memory::Svm;
        let safe = |other: &Device| other.kind != DeviceKind::Gpu || harmless;
        let others = self
            .job
            .devices
            .iter()
            .filter(|other| other.id != device.id && other.api == device.api && safe(other));
        let mut runners: Vec<Runner> = others.map(|other| self.job.runner(other)).collect();
        let small =
            case.shape.size.max(case.shape.wg) <= 1 << 12 && fault.outcome.verdict != Verdict::Hang;
        if small
            && device.api == Api::OpenCl
            && device.kind != DeviceKind::Simulator
            && let Ok(oclgrind) = worker::oclgrind()
        {
            let mut runner = self.job.runner(&oclgrind);
            runner.tools = vec![Sanitizer::Oclgrind];
            runners.push(runner);
        }
        runners
    }
}

/// The case's outcome on another device, if that says anything about the fault.
fn outcome_on(
    runner: &mut Runner,
    target: usize,
    fault: &Confirmed,
    case: &Case,
) -> Option<Outcome> {
    let repeats = if runner.tools.is_empty() { case.repeats } else { 1 };
    let mut there = Case { repeats, ..case.clone() };
    there.variant.specialise = true;
    let outcome = runner.run(target, &[&fault.before[..], &[there]].concat()).ok()?.pop()?;
    // A simulator that runs out of time has only shown that it is slow.
    let slow = outcome.verdict == Verdict::Hang && runner.device.kind == DeviceKind::Simulator;
    (outcome.verdict.is_judged() && outcome.verdict != Verdict::BuildError && !slow)
        .then_some(outcome)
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
