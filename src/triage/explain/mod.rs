//! Explains a failure by experiment: when it shows, what went wrong, and what passes nearby.

mod elements;
pub mod rule;
mod survey;

use itertools::{Itertools, iproduct};

use self::rule::Sample;
use crate::generate::{Mutator, seeded};
use crate::model::case::{AUTO, Case};
use crate::model::finding::Neighbourhood;
use crate::model::outcome::{Outcome, Verdict};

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
pub struct Lab<'a> {
    pub mutator: Mutator<'a>,
    /// The smallest failing case.
    pub case: Case,
    /// The case that first showed the fault.
    pub first: Case,
    /// Whether ordinary values are enough to show the fault.
    pub plain: bool,
    /// Whether runs are so costly that only a few can be made.
    pub frugal: bool,
    /// Whether each failure costs a worker, while a pass costs little.
    pub fatal: bool,
    /// Whether another fault is known to spoil a shape.
    pub claimed: &'a dyn Fn(&Case) -> bool,
    /// Runs cases, unless its budget is spent.
    pub run: &'a mut dyn FnMut(&[Case]) -> Option<Vec<Experiment>>,
}

impl Lab<'_> {
    /// The verdicts of the shapes next to the failure, and the nearest case that passes.
    pub fn neighbours(&mut self, samples: &[Sample]) -> (Neighbourhood, Option<Case>) {
        let case = self.case.clone();
        let costly =
            self.frugal || self.mutator.seconds(&case).is_some_and(|seconds| seconds > 0.01);
        let reach = if costly { 1 } else { 2 };
        let span = |centre: u64, least: u64| {
            (centre.saturating_sub(reach).max(least)..=centre + reach).collect_vec()
        };
        let sizes = span(case.shape.size, 0);
        let wgs = if case.shape.wg == AUTO { vec![AUTO] } else { span(case.shape.wg, 1) };
        let mut rng = seeded([0]);
        let cells = iproduct!(&wgs, &sizes)
            .map(|(&wg, &size)| self.cell(&case, size, wg, &mut rng))
            .collect_vec();
        let Some(trials) = (self.run)(&cells.concat()) else { return Default::default() };
        let mut verdicts = trials.iter().map(|trial| trial.outcome.verdict);
        let worst = cells
            .iter()
            .map(|cell| verdicts.by_ref().take(cell.len()).max().unwrap_or(Verdict::Excluded))
            .collect_vec();
        let rows = (0..sizes.len())
            .map(|row| worst.iter().copied().skip(row).step_by(sizes.len()).collect())
            .collect();

        let beside = cells
            .iter()
            .zip(&worst)
            .filter(|(_, verdict)| **verdict == Verdict::Pass)
            .map(|(cell, _)| cell[0].clone());
        let further = samples.iter().filter(|sample| !sample.failed).flat_map(|sample| {
            self.mutator
                .fitted(&Case { offset: sample.offset, ..case.clone() }, sample.size, sample.wg)
                .into_iter()
                .take(1)
        });
        let plainer = if self.plain {
            Vec::new()
        } else {
            self.mutator.plain(&case, case.shape.size, case.shape.wg)
        };
        // Of two cases equally near, the one with the same size says more.
        let distance = |other: &Case| {
            (
                other.shape.size.abs_diff(case.shape.size) + other.shape.wg.abs_diff(case.shape.wg),
                other.shape.size.abs_diff(case.shape.size),
            )
        };
        let candidates = plainer
            .into_iter()
            .take(1)
            .chain(beside)
            .chain(further)
            .sorted_by_key(distance)
            .take(3)
            .collect_vec();
        let nearest = candidates.into_iter().find(|other| {
            (self.run)(std::slice::from_ref(other)).is_some_and(|trials| trials[0].passes())
        });
        (Neighbourhood { sizes, wgs, rows }, nearest)
    }
}
