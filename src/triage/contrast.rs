//! Tries a fault's smallest case with other build settings and on other devices, to tell whose it is.

use super::budget::Budgeted;
use super::confirm::Confirmed;
use super::executor::Executor;
use super::study::Study;
use crate::generate::Mutator;
use crate::model::case::{Case, Memory};
use crate::model::device::DeviceKind;
use crate::model::finding::{Comparison, Finding};
use crate::model::outcome::{Outcome, Verdict};

/// What the comparisons showed.
#[derive(Default)]
pub struct Contrast {
    comparisons: Vec<Comparison>,
    sentences: Vec<String>,
    /// Whether a case that PoCL had not specialised fails as its users run it too.
    fails_specialised: bool,
}

impl Contrast {
    pub fn add_to(self, finding: &mut Finding) {
        if self.fails_specialised {
            let cases = finding.nearest_pass.iter_mut().chain(finding.test.case_mut());
            cases.for_each(|case| case.variant.specialise = true);
        }
        finding.comparisons.extend(self.comparisons);
        finding.explanation.extend(self.sentences);
    }
}

impl<E: Executor> Study<'_, E> {
    pub(super) fn contrast(&mut self, fault: &Confirmed, case: &Case) -> Contrast {
        let mut contrast = Contrast::default();
        self.vary_settings(fault, case, &mut contrast);
        self.worker.restart();
        // Whether each runtime from another vendor fails too; two versions of one may share a fault.
        let mut elsewhere = Vec::new();
        for executor in self.other_executors(fault, case) {
            let device = executor.device().clone();
            let mutator = Mutator { device: &device, ..self.worker.mutator };
            let mut other = Budgeted::new(executor, mutator, false);
            other.allow(self.explain_seconds);
            let Some(outcome) = outcome_on(&mut other, &fault.before, case) else { continue };
            let alike = outcome.fails_like(&fault.outcome) || outcome.reporter().is_some();
            // A runtime that fails in another way speaks for neither side.
            let tells = alike || outcome.verdict == Verdict::Pass;
            if tells && device.platform != self.worker.mutator.device.platform {
                elsewhere.push(alike);
            }
            if outcome.reporter().is_some() {
                let error = outcome.error();
                contrast
                    .sentences
                    .push(format!("Oclgrind reports a fault in the kernel: {error}."));
            }
            let setting = format!("on {}", device.id);
            contrast.comparisons.push(Comparison { setting, verdict: outcome.verdict });
        }
        contrast.sentences.extend(blame(&elsewhere).map(String::from));
        contrast
    }

    fn vary_settings(&mut self, fault: &Confirmed, case: &Case, contrast: &mut Contrast) {
        let Mutator { target, device, .. } = self.worker.mutator;
        let (mut optimised, mut specialised) = (case.clone(), case.clone());
        optimised.variant.optimise ^= true;
        specialised.variant.specialise ^= true;
        let switched = |name, was_on| format!("with {name} {}", if was_on { "off" } else { "on" });
        let mut changes = vec![(switched("optimisation", case.variant.optimise), optimised)];
        if device.specialises {
            changes.push((switched("PoCL's specialisation", case.variant.specialise), specialised));
        }
        changes.retain(|change| target.plan(&change.1, device).is_ok());
        self.worker.allow(self.explain_seconds);
        for (mut setting, other) in changes {
            let results = self.experiments(fault, std::slice::from_ref(&other));
            let Some(tried) = results.and_then(|mut results| results.pop()) else { break };
            let specialised = other.variant.specialise && !case.variant.specialise;
            if specialised && tried.shows && fault.before.is_empty() {
                // That is the case to hand to users, so the two change places.
                contrast.fails_specialised = true;
                setting = switched("PoCL's specialisation", true);
            }
            contrast.comparisons.push(Comparison { setting, verdict: tried.outcome.verdict });
        }
    }

    /// The run's other devices, and a simulator if the case is small enough for it.
    fn other_executors(&self, fault: &Confirmed, case: &Case) -> Vec<E> {
        // A GPU may be shared, and is not made to hang, or to migrate memory, on purpose.
        let harmless = !fault.outcome.is_fatal() && case.variant.memory != Memory::Svm;
        let small = case.shape.bulk().max(case.shape.wg) <= 1 << 12;
        let mut others =
            self.worker.executor.others(small && fault.outcome.verdict != Verdict::Hang);
        others.retain(|other| other.device().kind != DeviceKind::Gpu || harmless);
        others
    }
}

/// The case's outcome on another device, if that says anything about the fault.
fn outcome_on(
    other: &mut Budgeted<impl Executor>,
    before: &[Case],
    case: &Case,
) -> Option<Outcome> {
    let repeats = if other.executor.sanitizer().is_none() { case.repeats } else { 1 };
    let mut there = Case { repeats, ..case.clone() };
    there.variant.specialise = true;
    let outcome = other.run(&[before, &[there]].concat()).ok()?.pop()?;
    // A simulator that runs out of time has only shown that it is slow.
    let slow =
        outcome.verdict == Verdict::Hang && other.mutator.device.kind == DeviceKind::Simulator;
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
