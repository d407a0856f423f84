//! Runs the cases of a target with named dimensions, each beside its reference.

use std::sync::Mutex;

use super::{Progress, Stream, excuse, plan, worst};
use crate::backend::adapter::Compared;
use crate::backend::{Phase, Stop, Task};
use crate::model::case::Case;
use crate::model::outcome::{Outcome, Reason, Verdict};
use crate::model::plan::Results;
use crate::spec::Target;

impl Stream {
    /// The outcome of the case that has this number in its round.
    pub(super) fn compare(
        &mut self,
        target: &Target,
        number: usize,
        case: &Case,
        progress: Progress,
    ) -> Result<Outcome, Stop> {
        let plan = match plan(target, &self.device, self.memory_cap, case) {
            Ok(plan) => plan,
            Err(outcome) => return Ok(outcome),
        };
        let (reduction, is_example) =
            (&target.reduction(&case.variant), target.example() == Some(case.shape.named));
        let compared = Compared { case, plan: &plan, reduction, is_example };
        if !target.is_library() {
            let own = |phase: Phase| progress(phase.owned_by(&|_| Some(number)));
            let outcome = self.launch(target, compared, &own)?;
            return Ok(excuse(target, &self.device, case, outcome));
        }
        let repeat = |_| match self.backend.compare(number, compared, progress) {
            invalid if invalid.reason() == Some(Reason::Invalid) => {
                Err(Stop::Misdescribed(invalid.detail().into()))
            }
            outcome => Ok(outcome),
        };
        let outcomes: Result<Vec<_>, _> = (0..case.repeats).map(repeat).collect();
        Ok(worst(outcomes?.into_iter()))
    }

    /// What a kernel's reference makes of its `outputs`. With none, it says whether it takes the case.
    pub(super) fn ask_reference(
        &mut self,
        target: &Target,
        compared: Compared,
        outputs: &[Vec<u8>],
        progress: Progress,
    ) -> Result<Outcome, Stop> {
        progress(Phase::Building { job: None });
        self.references.of(target)?.compare(compared, outputs).map_err(Stop::Misdescribed)
    }

    fn launch(
        &mut self,
        target: &Target,
        compared: Compared,
        progress: Progress,
    ) -> Result<Outcome, Stop> {
        let ask = |this: &mut Self, outputs: &[Vec<u8>]| {
            this.ask_reference(target, compared, outputs, progress)
        };
        // A case that the reference does not take is outside the kernel's contract, and may crash it.
        let admitted = ask(self, &[])?;
        if admitted.verdict != Verdict::Pass {
            return Ok(admitted);
        }
        let Compared { case, plan, .. } = compared;
        let task = Task { plan, input: &case.input, memory: case.variant.memory, predicted: None };
        let read = Mutex::new(vec![Vec::new(); case.repeats as usize]);
        let keep = |job: usize, results: Results| {
            read.lock().expect("no panic while locked")[job] =
                results.outputs.iter().map(|it| it.to_vec()).collect();
            Outcome::of(Verdict::Pass)
        };
        let ran = self.backend.run(&vec![task; case.repeats as usize], progress, &keep)?;
        let read = read.into_inner().expect("no panic while locked");
        // Most repeats give the same bytes, which are judged once.
        let (mut outcomes, mut judged) = (Vec::new(), Vec::<(&Vec<Vec<u8>>, Outcome)>::new());
        for (outcome, outputs) in ran.into_iter().zip(&read) {
            outcomes.push(match judged.iter().find(|known| known.0 == outputs) {
                _ if outcome.verdict != Verdict::Pass => outcome,
                Some((_, known)) => known.clone(),
                None => {
                    judged.push((outputs, ask(self, outputs)?));
                    judged[judged.len() - 1].1.clone()
                }
            });
        }
        Ok(worst(outcomes.into_iter()))
    }
}
