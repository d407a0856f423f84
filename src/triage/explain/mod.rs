//! Explains a failure by experiment: when it shows, what went wrong, and what passes nearby.

mod conditions;
mod elements;
mod fused;
mod lines;
mod pairs;
mod poison;
pub mod rule;
mod scan;
mod survey;
mod tensors;
mod values;

use itertools::{Itertools, chain, iproduct};

pub use self::elements::number;
use self::rule::{Rule, Sample};
use crate::generate::{Mutator, seeded};
use crate::model::case::{AUTO, Case};
use crate::model::finding::Neighbourhood;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::shape::{Dim, Shape};

/// The shapes that were tried, and the rule that fresh cases did not refute, if there is one.
pub type Survey = (Vec<Sample>, Option<Rule>);

/// What became of one case in an experiment.
#[derive(Clone, Debug)]
pub struct Experiment {
    pub outcome: Outcome,
    /// Whether it shows the fault that is being explained.
    pub shows: bool,
}

impl Experiment {
    fn passes(&self) -> bool {
        self.outcome.verdict == Verdict::Pass
    }
}

/// Experiments around one failure.
pub struct Explainer<'a> {
    pub mutator: Mutator<'a>,
    /// The smallest failing case.
    pub case: Case,
    /// The case that first showed the fault.
    pub first: Case,
    /// Whether ordinary values are enough to show the fault.
    pub plain: bool,
    /// Whether runs are so costly that only a few can be made.
    pub few_runs: bool,
    /// Whether each failure kills its worker, and so takes far longer than a pass.
    pub fatal: bool,
    /// Whether a case is known to fail for another fault.
    pub spoiled: &'a dyn Fn(&Case) -> bool,
    /// Runs cases, unless its budget is spent.
    pub run: &'a mut dyn FnMut(&[Case]) -> Option<Vec<Experiment>>,
}

impl Explainer<'_> {
    /// The verdicts of the shapes next to the failure, and the nearest case that passes.
    pub fn neighbours(
        &mut self,
        verdict: Verdict,
        samples: &[Sample],
    ) -> (Neighbourhood, Option<Case>) {
        let case = self.case.clone();
        let costly =
            self.few_runs || self.mutator.seconds(&case).is_some_and(|seconds| seconds > 0.01);
        let reach = if costly { 1 } else { 2 };
        let span = |centre: u64, least: u64| {
            (centre.saturating_sub(reach).max(least)..=centre + reach).collect_vec()
        };
        let Shape { size, wg, .. } = case.shape;
        let sizes = if case.shape.is_named() { vec![size] } else { span(size, 0) };
        let wgs = if wg == AUTO { vec![AUTO] } else { span(wg, 1) };
        let mut rng = seeded([0]);
        let cell = |(&wg, &size)| self.cell(&case, case.shape.resized(size, wg), &mut rng);
        let cells = iproduct!(&wgs, &sizes).map(cell).collect_vec();
        let Some(results) = (self.run)(&cells.concat()) else { return Default::default() };
        let mut verdicts = results.iter().map(|tried| tried.outcome.verdict);
        let worst = cells.iter().map(|cell| verdicts.by_ref().take(cell.len()).max());
        let mut worst = worst.map(|verdict| verdict.unwrap_or(Verdict::Excluded)).collect_vec();
        // A failure that depends on what ran before may not show here, but it was seen at its own shape.
        let own = iproduct!(&wgs, &sizes).position(|place| place == (&wg, &size));
        own.into_iter().for_each(|at| worst[at] = worst[at].max(verdict));
        let row = |row| worst.iter().copied().skip(row).step_by(sizes.len()).collect();
        let rows = (0..sizes.len()).map(row).collect();

        let passing = cells.iter().zip(&worst).filter(|(_, verdict)| **verdict == Verdict::Pass);
        let beside = passing.map(|(cell, _)| cell[0].clone());
        let further = samples.iter().filter(|sample| !sample.failed).filter_map(|sample| {
            let like = Case { offset: sample.offset, ..case.clone() };
            let wg = if wg == AUTO { AUTO } else { sample.shape.wg };
            self.mutator.fitted(&like, Shape { wg, ..sample.shape }).into_iter().next()
        });
        let plainer =
            self.mutator.plain(&case, case.shape).into_iter().take(usize::from(!self.plain));
        let less = |dim| case.shape.with(dim, case.shape.get(dim).checked_sub(1)?);
        let fewer = case.shape.dims().skip(2).filter_map(less);
        let fewer = fewer.filter_map(|shape| self.mutator.fitted(&case, shape).into_iter().next());
        // Of two cases equally near, the one with the same size says more.
        let distance = |other: &Case| {
            let in_size = other.shape.size.abs_diff(size);
            let apart = |&dim: &Dim| other.shape.get(dim).abs_diff(case.shape.get(dim));
            (self.mutator.target.dims().iter().map(apart).sum::<u64>(), in_size)
        };
        let others = chain!(plainer, fewer, beside, further).filter(|other| *other != case);
        let mut candidates = others.sorted_by_key(distance).take(3);
        let nearest =
            candidates.find(|other| self.once(other.clone()).is_some_and(|it| it.passes()));
        let table = (!case.shape.is_named()).then_some(Neighbourhood { sizes, wgs, rows });
        (table.unwrap_or_default(), nearest)
    }

    /// Names the autotune configuration, unless it plays no part: importing a library makes
    /// autotuners that the function never calls.
    pub fn configuration(&mut self) -> Option<String> {
        let target = self.mutator.target;
        let (number, values) = target.configuration(&self.case.variant)?;
        let mut other = self.case.clone();
        let config = other.variant.params.iter_mut().find(|param| param.0 == "config")?;
        config.1 = i64::from(number == 0);
        let fails_too = !self.fatal && self.once(other).is_some_and(|it| it.shows);
        (!fails_too).then(|| format!("It ran autotune configuration {number}, {values}."))
    }

    fn once(&mut self, case: Case) -> Option<Experiment> {
        (self.run)(&[case])?.pop()
    }
}
