//! Runs cases whose right results a `reference` gives line by line.
//!
//! Most results lie within the least bounds, which take one call for a line. A verdict other than a
//! pass rests on the bounds that experiments with the reference give.

use std::collections::hash_map::Entry;
use std::sync::{Mutex, OnceLock};

use foldhash::HashMap;
use itertools::{Itertools, izip};

use super::{Batch, Lowered, Progress, Stream, plan};
use crate::backend::adapter::ReferenceAdapter;
use crate::backend::{Phase, Stop};
use crate::model::case::Case;
use crate::model::outcome::{Outcome, Reason, Verdict};
use crate::model::plan::{Plan, Results};
use crate::oracle::{self, Referred};
use crate::spec::Target;

/// The `reference` of each target that has needed one, by the target's name.
#[derive(Default)]
pub struct References(HashMap<String, ReferenceAdapter>);

impl References {
    pub fn allow_others(&mut self) -> bool {
        self.0.values_mut().all(ReferenceAdapter::allows_others)
    }

    pub fn of(&mut self, target: &Target) -> Result<&mut ReferenceAdapter, Stop> {
        Ok(match self.0.entry(target.name().into()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let reference = target.reference().expect("the operator is the reference");
                place.insert(ReferenceAdapter::start(&reference).map_err(Stop::Misdescribed)?)
            }
        })
    }
}

impl Stream {
    pub(super) fn run_referred(
        &mut self,
        target: &Target,
        cases: &[Case],
        progress: Progress,
    ) -> Result<Vec<Outcome>, Stop> {
        let Self { backend, device, memory_cap, references, .. } = self;
        // The reference's time is not the device's.
        let is_busy = || progress(Phase::Building { job: None });
        is_busy();
        let reference = Mutex::new(references.of(target)?);
        let reductions = cases.iter().map(|case| target.reduction(&case.variant)).collect_vec();
        let expect = |planned: &[(usize, &Plan)], bounded: bool| {
            let subject = |&(number, plan): &(usize, _)| Referred {
                reduction: &reductions[number],
                case: &cases[number],
                plan,
            };
            oracle::expect_of(&planned.iter().map(subject).collect_vec(), |calls| {
                reference.lock().expect("no panic while locked").ask(calls, bounded, &is_busy)
            })
        };

        let plans = cases.iter().map(|case| plan(target, device, *memory_cap, case)).collect_vec();
        let planned = plans.iter().enumerate().filter_map(|it| Some((it.0, it.1.as_ref().ok()?)));
        let least = expect(&planned.collect_vec(), false).map_err(Stop::Misdescribed)?;
        let mut least = least.into_iter();
        let lower = |(case, plan): (&Case, Result<Plan, Outcome>)| {
            Lowered::new(target, case, plan?, least.next().expect("each plan was asked about"))
        };
        let lowered = cases.iter().zip(plans).map(lower).collect_vec();

        let known = vec![OnceLock::new(); cases.len()];
        let bounded = |number: usize, plan: &Plan| {
            known[number].get_or_init(|| Ok(expect(&[(number, plan)], true)?.remove(0)))
        };
        // The same results are judged again, since a rare race may not show twice.
        let review = |number: usize, results: Results, outcome: Outcome| {
            let (Ok(Lowered { plan, .. }), Verdict::Mismatch) = (&lowered[number], outcome.verdict)
            else {
                return outcome;
            };
            match bounded(number, plan) {
                Ok(Ok(it)) => it.judge(&reductions[number], &cases[number], plan, results),
                Ok(Err(reason)) => Outcome::because(Verdict::Inconclusive, *reason),
                Err::<_, String>(problem) => {
                    Outcome::because(Verdict::Unsupported, problem).with_reason(Reason::Invalid)
                }
            }
        };
        let batch = Batch { target, device, cases, progress };
        let outcomes = batch.run(&mut **backend, &lowered, &review)?;

        // Of many results in doubt only some were read back, so such a case runs once more.
        let mut again = Vec::with_capacity(cases.len());
        for (number, lowered, outcome) in izip!(0.., lowered, outcomes) {
            again.push(match (lowered, outcome.verdict) {
                (Ok(Lowered { plan, .. }), Verdict::Inconclusive | Verdict::ApiError) => {
                    let expectation = bounded(number, &plan).clone().map_err(Stop::Misdescribed)?;
                    match Lowered::new(target, &cases[number], plan, expectation) {
                        Ok(it) if outcome.verdict.is_finding() => Err(it.excuse(target, outcome)),
                        lowered => lowered,
                    }
                }
                _ => Err(outcome),
            });
        }
        batch.run(&mut **backend, &again, &|_, _, outcome| outcome)
    }
}
