//! Runs the cases of a target with named dimensions, each beside its reference.

use std::iter::repeat_n;
use std::sync::Mutex;

use itertools::{Itertools, izip};

use super::{Progress, Stream, excuse, plan, refuse_invalid, worst};
use crate::backend::adapter::Compared;
use crate::backend::{Phase, Stop, Task};
use crate::model::case::Case;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::plan::Results;
use crate::spec::Target;

/// An adapter waits for a GPU a few times for each batch, which has at most this many cases and elements.
const BATCH: (usize, u64) = (64, 1 << 21);

impl Stream {
    pub(super) fn compare(
        &mut self,
        target: &Target,
        cases: &[Case],
        progress: Progress,
    ) -> Result<Vec<Outcome>, Stop> {
        let lower = |case| {
            let plan = plan(target, &self.device, self.memory_cap, case)?;
            Ok((plan, target.reduction(&case.variant)))
        };
        let lowered: Vec<Result<_, Outcome>> = cases.iter().map(lower).collect();
        let jobs = izip!(0.., cases, &lowered).filter_map(|(number, case, lowered)| {
            let (plan, reduction) = lowered.as_ref().ok()?;
            let is_example = target.example() == Some(case.shape.named);
            Some((number, Compared { case, plan, reduction, is_example }))
        });
        let ran: Vec<_> = if target.is_library() {
            self.call_in_batches(&jobs.collect_vec(), progress)?
        } else {
            let launch = |(number, compared): (usize, Compared)| {
                let own = |phase: Phase| progress(phase.owned_by(&|_| Some(number)));
                let outcome = self.launch(target, compared, &own)?;
                Ok::<_, Stop>(excuse(target, &self.device, compared.case, outcome))
            };
            jobs.map(launch).try_collect()?
        };
        let mut ran = ran.into_iter();
        let outcome = |lowered: Result<_, _>| lowered.err().or_else(|| ran.next());
        Ok(lowered.into_iter().filter_map(outcome).collect())
    }

    /// The outcomes of a function's cases, each of which comes with its number in the round.
    fn call_in_batches(
        &mut self,
        cases: &[(usize, Compared)],
        progress: Progress,
    ) -> Result<Vec<Outcome>, Stop> {
        let repeats = |it: &Compared| it.case.repeats as usize;
        let jobs = cases.iter().flat_map(|&it| repeat_n(it, repeats(&it.1)));
        let (numbers, jobs): (Vec<_>, Vec<_>) = jobs.unzip();
        let mut outcomes = Vec::with_capacity(jobs.len());
        while let rest @ [_, ..] = &jobs[outcomes.len()..] {
            let sums = rest.iter().take(BATCH.0).scan(0, |sum: &mut u64, it| {
                *sum = it
                    .plan
                    .tensors
                    .iter()
                    .map(|it| it.full_count())
                    .fold(*sum, u64::saturating_add);
                Some(*sum)
            });
            let (first, count) = (outcomes.len(), sums.take_while(|&sum| sum <= BATCH.1).count());
            let owner = |job: Option<usize>| job.map(|job| numbers[first + job]);
            let own = |phase: Phase| progress(phase.owned_by(&owner));
            outcomes.extend(refuse_invalid(self.backend.compare(&rest[..count.max(1)], &own))?);
        }
        let mut outcomes = outcomes.into_iter();
        Ok(cases.iter().map(|it| worst(outcomes.by_ref().take(repeats(&it.1)))).collect())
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
