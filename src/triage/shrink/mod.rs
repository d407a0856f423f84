//! Makes a failing case as small and plain as it can be while it still fails.
//!
//! One case is simpler than another if its size is smaller, then its group size, then its input.
//! Candidates are tried simplest first and do not depend on the run's seed, so that one fault ends
//! at one minimum wherever its shrinking starts.

mod input;
mod shape;
#[cfg(test)]
mod tests;

use crate::model::shape::Shape;
use foldhash::HashSet;
use itertools::Itertools;

use crate::generate::{Mutator, Space};
use crate::model::case::{Case, Memory, Poison};

/// Runs cases and gives the number of the first that shows the fault. Once its budget is spent, it
/// finds none.
pub type Test<'a> = &'a mut dyn FnMut(&[Case]) -> Option<usize>;

/// Passes that still gain after this many turns are creeping.
const MAX_TURNS: usize = 12;

struct Shrinker<'a> {
    mutator: Mutator<'a>,
    best: Case,
    test: Test<'a>,
    /// Whether a run is so costly, or so often repeated, that only the likeliest inputs are tried.
    frugal: bool,
    /// The cases that did not show the fault; none is run twice.
    cleared: HashSet<Case>,
}

/// The simplest case that was found to fail as `case` does. Its type and operator stay within `space`.
pub fn shrink<'a>(
    mutator: Mutator<'a>,
    space: &Space,
    case: &Case,
    frugal: bool,
    test: Test<'a>,
) -> Case {
    let mut shrinker =
        Shrinker { mutator, best: case.clone(), test, frugal, cleared: HashSet::default() };
    if mutator.device.specialises {
        // Without PoCL's build for each group size, all that follows is a hundred times as quick.
        shrinker.alter(|case| case.variant.specialise = false);
    }
    for _ in 0..MAX_TURNS {
        let before = shrinker.best.clone();
        shrinker.shape();
        shrinker.axes(space);
        shrinker.input();
        if shrinker.best == before {
            break;
        }
    }
    shrinker.best
}

/// The plainest input that fails on the shape of `case`, which needs no further build.
pub fn shrink_input<'a>(mutator: Mutator<'a>, case: &Case, test: Test<'a>) -> Case {
    let mut shrinker =
        Shrinker { mutator, best: case.clone(), test, frugal: false, cleared: HashSet::default() };
    shrinker.input();
    shrinker.best
}

/// Cuts the cases that must run before a failing one down to a few that are enough.
pub fn shrink_sequence(
    mut before: Vec<Case>,
    fails_after: &mut dyn FnMut(&[Case]) -> bool,
) -> Vec<Case> {
    let mut chunk = before.len().div_ceil(2);
    while chunk > 0 {
        let mut start = 0;
        while start < before.len() && before.len() > 1 {
            let rest = [&before[..start], &before[(start + chunk).min(before.len())..]].concat();
            if !rest.is_empty() && fails_after(&rest) { before = rest } else { start += chunk }
        }
        chunk = if chunk == 1 { 0 } else { chunk.min(before.len()).div_ceil(2) };
    }
    before
}

impl Shrinker<'_> {
    /// Takes the first candidate that fails. They are run in growing batches, since the first ones
    /// are the likeliest and the last ones the costliest.
    fn adopt(&mut self, candidates: impl IntoIterator<Item = Case>) -> bool {
        let mut candidates = candidates.into_iter().peekable();
        let mut allowance = 0.002;
        while candidates.peek().is_some() {
            let (mut batch, mut seconds) = (Vec::<Case>::new(), 0.0);
            let builds = |a: &Case, b: &Case| {
                a.variant != b.variant || a.shape.wg != b.shape.wg && self.mutator.builds_each_wg(a)
            };
            while let Some(case) = candidates.next_if(|next| {
                seconds < allowance && batch.last().is_none_or(|last| !builds(last, next))
            }) {
                if let Some(cost) =
                    self.mutator.seconds(&case).filter(|_| !self.cleared.contains(&case))
                {
                    seconds += cost;
                    batch.push(case);
                }
            }
            if let Some(found) = (self.test)(&batch) {
                self.best = batch.swap_remove(found);
                return true;
            }
            self.cleared.extend(batch);
            allowance = f64::min(allowance * 2.0, 0.05);
        }
        false
    }

    fn alter(&mut self, change: impl FnOnce(&mut Case)) -> bool {
        let mut case = self.best.clone();
        change(&mut case);
        case != self.best && self.adopt([case])
    }

    /// Returns each axis to its default, and moves to the first type and operator that fail.
    fn axes(&mut self, space: &Space) {
        let (mutator, best) = (self.mutator, self.best.clone());
        let offsets = [0, 1, 2, 4]
            .map(|steps| steps * mutator.target.offset_step(best.variant.element).unwrap_or(0));
        let earlier = offsets.into_iter().dedup().take_while(|&offset| offset < best.offset);
        self.adopt(earlier.map(|offset| Case { offset, ..best.clone() }));
        self.alter(|case| case.poison = Poison::Finite);
        self.alter(|case| case.variant.memory = Memory::Buffer);
        self.alter(|case| case.variant.standard = None);
        self.alter(|case| case.variant.optimise = true);
        for (number, (_, values)) in mutator.target.params().iter().enumerate() {
            let current = self.best.variant.params[number].1;
            for &value in values.iter().take_while(|&&value| value != current).take(4) {
                if self.alter(|case| case.variant.params[number].1 = value) {
                    break;
                }
            }
        }
        let current = mutator.target.reduction(&self.best.variant);
        // Each costs a build, and a fault that spares the first few is rarely in the next.
        for reduction in space
            .reductions(mutator.target)
            .into_iter()
            .take_while(|&reduction| reduction != current)
            .take(4)
        {
            let mut like = Case::blank(
                self.best.variant.clone(),
                &reduction,
                Shape::new(self.best.shape.size, self.best.shape.wg),
            );
            (like.variant.element, like.variant.op) = (reduction.element, reduction.op);
            (like.offset, like.poison, like.repeats) =
                (self.best.offset, self.best.poison, self.best.repeats);
            if self.adopt(self.inputs()(&like, like.shape.size, like.shape.wg)) {
                break;
            }
        }
    }
}
