//! Explains a failure by experiment: when it shows, what went wrong, and what passes nearby.

mod elements;
pub mod rule;
mod survey;

use itertools::{Itertools, iproduct};

use self::rule::Sample;
use crate::case::{AUTO, Case};
use crate::finding::Neighbourhood;
use crate::generate::{Kin, seeded};
use crate::outcome::{Outcome, Verdict};

/// What became of one case in an experiment.
#[derive(Clone, Debug)]
pub struct Trial {
    pub outcome: Outcome,
    /// Whether it shows the fault that is being explained.
    pub shows: bool,
}

impl Trial {
    fn passes(&self) -> bool {
        self.outcome.verdict == Verdict::Pass
    }
}

/// Experiments around one failure.
pub struct Lab<'a> {
    pub kin: Kin<'a>,
    /// The smallest failing case.
    pub case: Case,
    /// The case that first showed the fault.
    pub first: Case,
    /// Whether ordinary values are enough to show the fault.
    pub plain: bool,
    /// Whether runs are so dear that only a few can be made.
    pub frugal: bool,
    /// Whether each failure costs a worker, while a pass costs little.
    pub fatal: bool,
    /// Whether another fault is known to spoil a shape.
    pub claimed: &'a dyn Fn(&Case) -> bool,
    /// Runs cases, unless its budget is spent.
    pub run: &'a mut dyn FnMut(&[Case]) -> Option<Vec<Trial>>,
}

impl Lab<'_> {
    /// The verdicts of the shapes next to the failure, and the nearest case that passes.
    pub fn neighbours(&mut self, samples: &[Sample]) -> (Neighbourhood, Option<Case>) {
        let case = self.case.clone();
        let dear = self.frugal || self.kin.seconds(&case).is_some_and(|seconds| seconds > 0.01);
        let reach = if dear { 1 } else { 2 };
        let span = |centre: u64, least: u64| {
            (centre.saturating_sub(reach).max(least)..=centre + reach).collect_vec()
        };
        let sizes = span(case.size, 0);
        let wgs = if case.wg == AUTO { vec![AUTO] } else { span(case.wg, 1) };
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
            self.kin
                .fitted(&Case { offset: sample.offset, ..case.clone() }, sample.size, sample.wg)
                .into_iter()
                .take(1)
        });
        let plainer =
            if self.plain { Vec::new() } else { self.kin.plain(&case, case.size, case.wg) };
        // Of two cases equally near, the one with the same size says more.
        let distance = |other: &Case| {
            (
                other.size.abs_diff(case.size) + other.wg.abs_diff(case.wg),
                other.size.abs_diff(case.size),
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
