//! Tries a fault's smallest case with other build settings and on other devices, to tell whose it is.

use super::budget::Budgeted;
use super::confirm::Confirmed;
use super::executor::Executor;
use super::study::Study;
use crate::generate::Mutator;
use crate::model::case::{AUTO, Case, Memory};
use crate::model::device::DeviceKind;
use crate::model::finding::{Blame, Comparison, Finding};
use crate::model::outcome::{Outcome, Verdict};

/// What the comparisons showed.
#[derive(Default)]
pub struct Contrast {
    comparisons: Vec<Comparison>,
    sentences: Vec<String>,
    blame: Blame,
    /// Whether a case that PoCL had not specialised fails as its users run it too.
    fails_specialised: bool,
}

impl Contrast {
    fn blame(&mut self, (blame, sentence): (Blame, String)) {
        self.blame = blame;
        self.sentences.push(sentence);
    }

    pub fn add_to(self, finding: &mut Finding) {
        if self.fails_specialised {
            let cases = finding.nearest_pass.iter_mut().chain(finding.test.case_mut());
            cases.for_each(|case| case.variant.specialise = true);
        }
        finding.comparisons.extend(self.comparisons);
        // What experiments saw the kernel do is then the runtime's doing, which the reader must know first.
        let place = if self.blame == Blame::Runtime { 0 } else { finding.explanation.len() };
        finding.explanation.splice(place..place, self.sentences);
        finding.blame = self.blame;
    }
}

/// What the sanitizer's checks made of a case.
#[derive(Clone, Debug, PartialEq)]
enum Checked {
    /// Every check ran, and the case passed.
    Clean,
    Reported(String),
    /// It reported nothing, and the case fails there too.
    FailsToo,
    /// Why not every check ran.
    Incomplete(&'static str),
}

/// The most elements or work-items of a case that Oclgrind is given.
const SIMULATED: u64 = 1 << 16;
/// The same for the simulator of CUDA.
pub const INTERPRETED: u64 = 1 << 22;

impl<E: Executor> Study<'_, E> {
    /// Why a failure under Oclgrind as a sanitizer is Oclgrind's own, if it is. Version 21.10 misreads
    /// some optimised code, so a failure must show without optimisation too, or on a real device.
    pub fn simulators_own(&mut self, fault: &Confirmed) -> Option<&'static str> {
        let Mutator { target, device, .. } = self.worker.mutator;
        if device.kind != DeviceKind::Simulator || self.worker.executor.sanitizer().is_none() {
            return None;
        }
        let passes = |executor, case: Case| {
            let [outcome] = self.outcomes_on(executor, fault, [case]);
            outcome.map(|outcome| outcome.verdict == Verdict::Pass)
        };
        // A real device says nothing of a race, and is not made to repeat a crash or a stray write.
        let is_wrong_result =
            fault.outcome.verdict == Verdict::Mismatch && fault.outcome.reporter().is_none();
        let real = is_wrong_result.then(|| self.worker.executor.others()).into_iter().flatten();
        let mut plain = fault.case.clone();
        plain.variant.optimise = false;
        match real.filter_map(|other| passes(other, fault.case.clone())).reduce(|a, b| a && b) {
            Some(true) => {
                Some("only Oclgrind gives this wrong result, and it finds no race or stray access")
            }
            Some(false) => None,
            None if !fault.case.variant.optimise || target.is_library() => None,
            None => (passes(self.worker.executor.duplicate(), plain)?).then_some(
                "Oclgrind passes it without optimisation, and misreads some optimised code",
            ),
        }
    }

    pub(super) fn contrast(&mut self, fault: &Confirmed, case: &Case) -> Contrast {
        let mut contrast = Contrast::default();
        self.vary_settings(fault, case, &mut contrast);
        self.worker.restart();
        if fault.outcome.reporter().is_some() || fault.outcome.verdict == Verdict::Varies {
            contrast.blame = Blame::Code;
            return contrast;
        }
        // Whether each runtime from another vendor fails too; two versions of one may share a fault.
        let mut elsewhere = Vec::new();
        // A GPU may be shared, and is not made to hang, or to migrate memory, on purpose.
        let harmless = !fault.outcome.is_fatal() && case.variant.memory != Memory::Svm;
        let others = self.worker.executor.others().into_iter();
        for executor in others.filter(|other| other.device().kind != DeviceKind::Gpu || harmless) {
            let device = executor.device().clone();
            let [Some(outcome)] = self.outcomes_on(executor, fault, [case.clone()]) else {
                continue;
            };
            let alike = outcome.fails_like(&fault.outcome);
            // A runtime that fails in another way speaks for neither side. Oclgrind is asked below.
            if (alike || outcome.verdict == Verdict::Pass)
                && device.kind != DeviceKind::Simulator
                && device.platform != self.worker.mutator.device.platform
            {
                elsewhere.push(alike);
            }
            let (setting, verdict) = (format!("on {}", device.id), outcome.verdict);
            contrast.comparisons.push(Comparison { setting, device: Some(device.id), verdict });
        }
        let Mutator { device, .. } = self.worker.mutator;
        if device.has_a_simulator() {
            let checked = self.sanitize(fault, case, &mut contrast);
            contrast.blame(blame("Oclgrind", &checked, &elsewhere, fault.hits < fault.tries));
        } else if device.api.dialect().binds_buffers {
            let checked = self.validate(fault, case, &mut contrast);
            if matches!(checked, Checked::Reported(_)) || !elsewhere.is_empty() {
                contrast.blame(blame("The validation layer", &checked, &elsewhere, false));
            }
        } else if let Some(simulator) = self.worker.executor.sanitizers().pop() {
            let checked = self.interpret(simulator, fault, case, &mut contrast);
            contrast.blame(blame("sim:0", &checked, &elsewhere, fault.hits < fault.tries));
        } else if device.is_simulated() && elsewhere.contains(&true) {
            contrast.blame(blame(&device.id, &Checked::FailsToo, &elsewhere, false));
        } else if device.interprets_ptx() && !elsewhere.is_empty() {
            let sentence = "The GPU passes this case. It may rest on the order of the threads, or be the simulator's own fault.";
            contrast.sentences.push(sentence.into());
        } else if device.is_oclgrind()
            && contrast.comparisons.iter().any(|it| it.verdict == Verdict::Pass)
        {
            let sentence =
                "This failure may be Oclgrind's own, since the case passes in another setting.";
            contrast.sentences.push(sentence.into());
        }
        contrast
    }

    /// Runs a shader's case under the validation layer, which can accuse it but never clear it.
    fn validate(&mut self, fault: &Confirmed, case: &Case, contrast: &mut Contrast) -> Checked {
        let is_safe = fault.outcome.verdict.is_about_results() && case.shape.bulk() <= INTERPRETED;
        let Some(layer) = self.worker.executor.sanitizers().pop().filter(|_| is_safe) else {
            return Checked::Incomplete(
                "the validation layer is not installed, or cannot run this case",
            );
        };
        match self.outcomes_on(layer, fault, [case.clone()]) {
            [Some(report)] if report.reporter().is_some() => {
                let setting = "under the validation layer".into();
                contrast.comparisons.push(Comparison {
                    setting,
                    device: None,
                    verdict: report.verdict,
                });
                Checked::Reported(report.error().into())
            }
            _ => {
                Checked::Incomplete("no tool can clear a shader of races and uninitialised values")
            }
        }
    }

    /// Runs a GPU's case on the simulator.
    fn interpret(
        &mut self,
        simulator: E,
        fault: &Confirmed,
        case: &Case,
        contrast: &mut Contrast,
    ) -> Checked {
        if case.shape.bulk() > INTERPRETED {
            return Checked::Incomplete("the case is too large for sim:0");
        }
        let id = simulator.device().id.clone();
        let [Some(outcome)] = self.outcomes_on(simulator, fault, [case.clone()]) else {
            return Checked::Incomplete("sim:0 could not run this case to its end");
        };
        let (setting, verdict) = (format!("on {id}"), outcome.verdict);
        contrast.comparisons.push(Comparison { setting, device: Some(id), verdict });
        match verdict {
            _ if outcome.reporter().is_some() => Checked::Reported(outcome.detail().into()),
            Verdict::Pass => Checked::Clean,
            _ => Checked::FailsToo,
        }
    }

    /// Runs each of the sanitizer's checks, also unoptimised, since an optimiser may hide a fault.
    fn sanitize(&mut self, fault: &Confirmed, case: &Case, contrast: &mut Contrast) -> Checked {
        if case.shape.bulk().max(case.shape.wg) > SIMULATED {
            return Checked::Incomplete("the case is too large for Oclgrind");
        }
        let mut checked = Checked::Incomplete("Oclgrind is not installed");
        // Oclgrind has only buffers, and one version of OpenCL C.
        let mut case = case.clone();
        (case.variant.memory, case.variant.standard) = (Memory::Buffer, None);
        let is_library = self.worker.mutator.target.is_library();
        // Oclgrind misreads some optimised code, so the plain build goes first and has the last word.
        let builds = [false, true].map(|optimise| {
            let mut build = case.clone();
            build.variant.optimise = optimise;
            build
        });
        for (number, executor) in self.worker.executor.sanitizers().into_iter().enumerate() {
            let device = (number == 0).then(|| executor.device().id.clone());
            let setting = match &device {
                Some(id) => format!("on {id}"),
                None => "under Oclgrind's check of uninitialised values".into(),
            };
            let outcomes = self.outcomes_on(executor, fault, builds.clone());
            let shown = outcomes.iter().flatten().last();
            contrast.comparisons.extend(shown.map(|it| Comparison {
                setting,
                device,
                verdict: it.verdict,
            }));
            let passes = |outcome: &Option<Outcome>| {
                outcome.as_ref().is_some_and(|it| it.verdict == Verdict::Pass)
            };
            checked = match shown {
                Some(outcome) if passes(&outcomes[0]) && outcome.verdict != Verdict::Pass => {
                    Checked::Incomplete(
                        "Oclgrind fails it only when optimised, which may be its own fault",
                    )
                }
                Some(report) if report.reporter().is_some() => {
                    return Checked::Reported(report.error().into());
                }
                Some(outcome) if outcome.fails_like(&fault.outcome) && outcomes[1].is_none() => {
                    Checked::FailsToo
                }
                _ if number > 0 && checked != Checked::Clean => checked,
                _ if outcomes.iter().all(passes) && !is_library => Checked::Clean,
                _ if is_library => {
                    return Checked::Incomplete("a library may run other code on Oclgrind");
                }
                _ if number == 0 => {
                    return Checked::Incomplete("Oclgrind could not run this case to its end");
                }
                _ => Checked::Incomplete("Oclgrind could not check it for uninitialised values"),
            };
        }
        match checked {
            Checked::Clean if case.shape.wg == AUTO => {
                Checked::Incomplete("each runtime chooses its own group size")
            }
            Checked::Clean if fault.outcome.verdict == Verdict::Overrun => Checked::Incomplete(
                "Oclgrind allows a write to any cell of a buffer, even one that should stay as it was",
            ),
            _ => checked,
        }
    }

    /// Each case's outcome on another device, if that says anything about the fault. None follows one that shows it.
    fn outcomes_on<const N: usize>(
        &self,
        executor: E,
        fault: &Confirmed,
        cases: [Case; N],
    ) -> [Option<Outcome>; N] {
        let device = executor.device().clone();
        let mut other = Budgeted::new(
            executor,
            Mutator { device: &device, ..self.worker.mutator },
            fault.outcome.verdict == Verdict::Hang,
        );
        other.allow(self.explain_seconds);
        let mut goes_on = true;
        cases.map(|case| {
            let outcome = goes_on.then(|| outcome_on(&mut other, &fault.before, &case)).flatten();
            goes_on &= !outcome
                .as_ref()
                .is_some_and(|it| it.reporter().is_some() || it.fails_like(&fault.outcome));
            outcome
        })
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
            let verdict = tried.outcome.verdict;
            contrast.comparisons.push(Comparison { setting, device: None, verdict });
        }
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
    let slow = outcome.verdict == Verdict::Hang
        && outcome.reporter().is_none()
        && other.mutator.device.is_simulated();
    (outcome.verdict.is_judged() && outcome.verdict != Verdict::BuildError && !slow)
        .then_some(outcome)
}

/// Whose fault it is, and why. A runtime is blamed only for a case that the sanitizer has cleared.
fn blame(
    tool: &str,
    checked: &Checked,
    fails_elsewhere: &[bool],
    intermittent: bool,
) -> (Blame, String) {
    let undecided = |why: &str| {
        let passes = if fails_elsewhere.is_empty() { "" } else { "Another runtime passes, but " };
        let subject = if passes.is_empty() { "Whose" } else { "whose" };
        (Blame::Undecided, format!("{passes}{subject} fault this is remains undecided: {why}."))
    };
    match checked {
        Checked::Reported(error) => {
            (Blame::Code, format!("{tool} reports a fault in the kernel: {error}."))
        }
        _ if *checked == Checked::FailsToo || fails_elsewhere.contains(&true) => (
            Blame::Code,
            "It fails on another runtime too, which points at the code under test.".into(),
        ),
        Checked::Incomplete(why) => undecided(why),
        _ if intermittent => undecided(&format!(
            "it shows only in some runs, and {tool} tries one order of the work-items"
        )),
        _ => {
            let sentence = format!(
                "{tool} passes this case, and finds no race, stray access or uninitialised value in it. \
                That points at this runtime, unless the code relies on something that the specification leaves open."
            );
            (Blame::Runtime, sentence)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runtime_is_blamed_only_when_every_check_is_clean() {
        let of = |checked, elsewhere: &[bool], intermittent| {
            blame("Oclgrind", &checked, elsewhere, intermittent).0
        };
        assert_eq!(of(Checked::Clean, &[], false), Blame::Runtime);
        assert_eq!(of(Checked::Clean, &[false, true], false), Blame::Code);
        assert_eq!(of(Checked::Clean, &[false], true), Blame::Undecided);
        assert_eq!(of(Checked::Incomplete("too large"), &[false, false], false), Blame::Undecided);
        assert_eq!(of(Checked::Reported("a race".into()), &[false], false), Blame::Code);
    }
}
