//! Turns one confirmed failure into a finding: shrinks it, explains it, and asks other devices.

use super::budget::Budgeted;
use super::cause::{Cause, id_of, is_nondeterministic};
use super::confirm::{Confirmation, Confirmed, confirm};
use super::executor::Executor;
use super::explain::{Experiment, Explainer, Survey};
use super::minimum::error;
use crate::generate::{Mutator, Space};
use crate::model::case::Case;
use crate::model::check::{Change, Check, RUN};
use crate::model::device::DeviceKind;
use crate::model::finding::{Finding, Test};
use crate::model::outcome::{Outcome, Reason, Traits, Verdict};

/// The modelled seconds for explaining a finding, and again for each comparison.
const EXPLAIN_SECONDS: f64 = 12.0;

const OVERDUE: &str = "Shrinking took far longer than its cases should and was stopped, so a \
                       smaller case may fail, and another run may give this fault another id.";

const OUT_OF_TIME: &str = "Shrinking was stopped to keep to the time, so a smaller case may fail too; \
                           a longer --time allows more.";

/// Experiments on one target, in workers of their own.
pub struct Study<'a, E> {
    pub worker: Budgeted<'a, E>,
    /// The faults that are known already, which experiments avoid.
    known: &'a [Cause],
    pub(super) explain_seconds: f64,
    /// Whether the clock ended shrinking.
    pub(super) overdue: bool,
    /// The first sentence that experiments gave.
    account: Option<String>,
}

impl<'a, E: Executor> Study<'a, E> {
    pub fn new(executor: E, mutator: Mutator<'a>, known: &'a [Cause]) -> Self {
        let hangs = known.iter().any(|cause| cause.finding.verdict() == Verdict::Hang);
        let worker = Budgeted::new(executor, mutator, hangs);
        Self { worker, known, explain_seconds: EXPLAIN_SECONDS, overdue: false, account: None }
    }

    /// Explains with a quarter of the budget. The smallest case and the id stay the same.
    pub fn explain_briefly(&mut self) {
        self.explain_seconds = EXPLAIN_SECONDS / 4.0;
    }

    /// Tells whether a known fault would show at a case's shape, and so hide the one that is studied.
    pub(super) fn spoiled(&self, fault: &Confirmed) -> impl Fn(&Case) -> bool + use<'a, E> {
        let Mutator { target, device, .. } = self.worker.mutator;
        let (known, studied) = (self.known, fault.outcome.clone());
        move |case| known.iter().any(|cause| cause.spoils(target, device, case, &studied))
    }

    /// Runs each case after those that the fault needs before it.
    pub(super) fn experiments(
        &mut self,
        fault: &Confirmed,
        cases: &[Case],
    ) -> Option<Vec<Experiment>> {
        let primed: Vec<Case> =
            cases.iter().flat_map(|case| fault.before.iter().chain([case])).cloned().collect();
        // A batch that dies must run again to find the case to blame, which would end a second worker.
        let length = if self.is_fatal(fault) && fault.before.is_empty() { 1 } else { usize::MAX };
        let mut outcomes = Vec::new();
        for batch in primed.chunks(length) {
            outcomes.extend(self.worker.run(batch).ok()?);
        }
        let own = outcomes.into_iter().skip(fault.before.len()).step_by(fault.before.len() + 1);
        let Mutator { target, device, .. } = self.worker.mutator;
        let experiment = |(case, outcome): (&Case, Outcome)| Experiment {
            shows: outcome.fails_like(&fault.outcome)
                && !self.known.iter().any(|cause| cause.explains(target, device, case, &outcome)),
            outcome,
        };
        Some(cases.iter().zip(own).map(experiment).collect())
    }

    /// Whether shrinking was ended by the time that the user gave.
    pub(super) fn is_out_of_time(&self) -> bool {
        self.overdue && self.worker.end.is_some()
    }

    pub(super) fn is_costly(&self, fault: &Confirmed) -> bool {
        self.is_fatal(fault) || self.worker.executor.sanitizer().is_some()
    }

    /// Whether each failure ends the worker, so that a new one must start.
    fn is_fatal(&self, fault: &Confirmed) -> bool {
        let sticky = self.worker.mutator.device.api.dialect().sticky_errors
            && fault.outcome.verdict == Verdict::ApiError;
        fault.outcome.is_fatal()
            || sticky
            || fault.outcome.verdict == Verdict::BuildError && fault.case.variant.kernel.is_some()
    }

    fn finding(&self, fault: &Confirmed, found_after: (u64, f64)) -> Finding {
        let Mutator { target, device, .. } = self.worker.mutator;
        let test = Test::Reduction(fault.repeated());
        Finding {
            before: fault.before.clone(),
            sanitizer: self.worker.executor.sanitizer().map(|tool| tool.to_string()),
            hits: fault.hits,
            tries: fault.tries,
            found_after,
            ..Finding::new(target.name(), &device.id, test, fault.outcome.clone())
        }
    }

    /// The finding for a case that failed as `seen`, and then passed as often as it was run again.
    pub fn seen_once(
        &self,
        case: &Case,
        seen: &Outcome,
        reruns: u32,
        found_after: (u64, f64),
    ) -> Cause {
        let (case, outcome) = (case.clone(), Outcome { hits: 1, ..seen.clone() });
        let fault = Confirmed { case, before: Vec::new(), outcome, hits: 1, tries: 1 + reruns };
        let finding = Finding { unconfirmed: true, ..self.finding(&fault, found_after) };
        // With a survey, the id of one that was not run again holds its shape. It keeps that id once
        // it has been studied, and must not then share it with every race of its target.
        Cause::new(finding, self.worker.mutator.device, true, Some(Survey::default()))
    }

    /// A pair's fault as one from run to run, if the bits differ with nothing changed.
    fn as_a_rerun(&mut self, fault: &Confirmed) -> Option<Confirmed> {
        if fault.outcome.verdict != Verdict::Varies || fault.case.change() == Some(Change::Run) {
            return None;
        }
        let repeats = fault.repeated().repeats.max(8);
        let check = Check::SameBits { entry: RUN, value: 0 };
        let reruns =
            [fault.case.clone(), fault.case.other()?].map(|case| Case { check, repeats, ..case });
        self.worker.allow(self.explain_seconds);
        let outcomes = self.worker.run(&reruns).ok()?;
        let (case, seen) =
            reruns.iter().zip(outcomes).find(|it| it.1.verdict == Verdict::Varies)?;
        match confirm(&mut self.worker, case, &seen, &[]).ok()? {
            Confirmation::Confirmed(fault) => Some(*fault),
            Confirmation::Cleared(..) => None,
        }
    }

    /// The finding for a confirmed failure, which the search met after `found_after` cases and
    /// seconds. It is shrunk and explained only if there is a `space` to shrink it in.
    pub fn cause(
        mut self,
        first: Confirmed,
        found_after: (u64, f64),
        space: Option<&Space>,
    ) -> Cause {
        let mutator = self.worker.mutator;
        let first = self.as_a_rerun(&first).unwrap_or(first);
        let few_runs =
            self.is_costly(&first) || first.hits < first.tries || mutator.device.is_oclgrind();
        let smallest = space.and_then(|space| self.minimise(&first, space, few_runs));
        let smallest = smallest.unwrap_or_else(|| first.clone());
        let is_plain = |fault: &Confirmed| {
            space.is_none()
                || few_runs
                || fault.outcome.verdict != Verdict::Mismatch
                || mutator.is_plain(&fault.case)
        };
        // How far a study came that ran out of time depends on the load, and its id must not.
        let is_shrunk = space.is_some() && !self.is_out_of_time();
        let id = id_of(&self.finding(&smallest, found_after), is_plain(&smallest), is_shrunk);
        let clearer = space
            .filter(|_| !few_runs && is_shrunk)
            .and_then(|space| self.clarify(&smallest, &first.case, space));
        let faint = clearer.as_ref().map(|_| {
            let (shape, percent) = (smallest.case.shape, 100.0 * error(&smallest.outcome));
            format!("A case of {shape} fails too, but by only {percent:.2}%; this one shows the error more plainly.")
        });
        let fault = clearer.unwrap_or(smallest);
        let plain = is_plain(&fault);
        let mut finding = self.finding(&fault, found_after);
        let survey =
            space.map(|_| self.explain(&fault, &first.case, &mut finding, plain, few_runs));
        finding.explanation.extend(faint);
        finding.cut_short = self.is_out_of_time();
        let overdue = if finding.cut_short { OUT_OF_TIME } else { OVERDUE };
        finding.explanation.extend(self.overdue.then(|| overdue.into()));
        if !mutator.target.computes_input() {
            finding
                .nearest_pass
                .iter_mut()
                .chain(finding.test.case_mut())
                .for_each(Case::spell_out);
        }
        let mut cause = Cause::new(finding, mutator.device, plain, survey);
        (cause.finding.id, cause.account) = (id, self.account.take());
        cause
    }

    /// Fills in what experiments and comparisons show, and gives the survey's samples and rule.
    fn explain(
        &mut self,
        fault: &Confirmed,
        first: &Case,
        finding: &mut Finding,
        plain: bool,
        few_runs: bool,
    ) -> Survey {
        let (mutator, case) = (self.worker.mutator, fault.repeated());
        let cheap = mutator.seconds(&case).is_some_and(|seconds| seconds < 0.001);
        let mut second = Study {
            explain_seconds: self.explain_seconds,
            ..Study::new(self.worker.executor.duplicate(), mutator, self.known)
        };
        second.worker.end = self.worker.end;
        self.worker.allow(self.explain_seconds);
        let (survey, contrast) = std::thread::scope(|scope| {
            // Other settings need builds, which can be made meanwhile if timing plays no part.
            let parallel = cheap && !few_runs && mutator.device.kind == DeviceKind::Cpu;
            let thread = parallel.then(|| scope.spawn(|| second.contrast(fault, &case)));
            let mut explainer = Explainer {
                mutator,
                case: case.clone(),
                first: first.clone(),
                plain,
                // A case that must be repeated may still be cheap enough to try on many shapes.
                few_runs: few_runs && (!cheap || self.is_costly(fault)),
                fatal: self.is_fatal(fault),
                spoiled: &self.spoiled(fault),
                run: &mut |cases| self.experiments(fault, cases),
            };
            if finding.verdict() == Verdict::Varies {
                (finding.explanation, finding.neighbourhood) = explainer.explain_pair(fault);
            } else if case.shape.is_named() {
                finding.explanation =
                    explainer.explain_tensors(&fault.outcome, !is_nondeterministic(finding));
            } else if finding.verdict() == Verdict::Mismatch && !is_nondeterministic(finding) {
                finding.explanation = explainer.explain_mismatch(&fault.outcome);
            }
            if mutator.target.is_library()
                && !explainer.fatal
                && explainer.ignores_poison(&fault.outcome)
            {
                finding.outcome = finding.outcome.clone().with_reason(Reason::OwnElements);
            }
            finding.explanation.extend(explainer.configuration());
            // A generated kernel is right for every shape, so no rule is of use, and each would cost builds.
            let survey =
                if mutator.target.generates() { Survey::default() } else { explainer.survey() };
            let is_unbuilt = finding.verdict() == Verdict::BuildError && mutator.target.generates();
            if !is_unbuilt && finding.verdict() != Verdict::Varies {
                (finding.neighbourhood, finding.nearest_pass) =
                    explainer.neighbours(finding.verdict(), &survey.0);
            }
            (survey, thread.map(|thread| thread.join().expect("no panic in a comparison")))
        });
        self.account = finding.explanation.first().cloned();
        contrast.unwrap_or_else(|| self.contrast(fault, &case)).add_to(finding);
        survey
    }

    /// Tries a fault's smallest shape with the type and operator of `like`. If it fails there, gives
    /// what the input must be like.
    pub fn try_like(&mut self, cause: &Cause, like: &Case) -> Option<Traits> {
        let (mutator, smallest) = (self.worker.mutator, cause.case());
        let Case { offset, poison, shape, check, .. } = *smallest;
        let check = if cause.finding.verdict() == Verdict::Varies { check } else { like.check };
        let mut like = Case { offset, poison, shape, check, repeats: 1, ..like.clone() };
        like.variant.params.clone_from(&smallest.variant.params);
        let mut cases = match cause.plain {
            true => mutator.plain(&like, shape),
            false => mutator.varied(&like, shape, 200),
        };
        // The lengths of its segments are a part of its shape.
        cases.iter_mut().for_each(|case| case.input.cuts.clone_from(&smallest.input.cuts));
        if mutator.seconds(cases.first()?)? > 0.01 {
            cases.truncate(3);
        }
        self.worker.allow(self.explain_seconds);
        let outcomes = self.worker.run(&cases).ok()?;
        let failures = outcomes.iter().filter(|outcome| outcome.fails_like(&cause.finding.outcome));
        let needs = failures.map(|outcome| outcome.traits).reduce(Traits::shared_with)?;
        Some(if cause.plain { Traits::default() } else { needs })
    }
}
