//! Shrinks the size and the group size. Failure is not monotonic in either, so structured candidates
//! come first and halving last.

use crate::model::shape::Shape;
use itertools::{Itertools, iproduct};

use super::Shrinker;
use crate::generate::Mutator;
use crate::model::case::{AUTO, Case};

/// Where each group size costs a build, only these are tried at small sizes.
const FEW_WGS: [u64; 8] = [1, 2, 3, 4, 5, 6, 7, 8];

fn around(marks: impl IntoIterator<Item = u64>) -> impl Iterator<Item = u64> {
    marks.into_iter().flat_map(|mark| [mark.saturating_sub(1), mark, mark + 1])
}

fn powers(below: u64) -> impl Iterator<Item = u64> + Clone {
    (0..41).map(|bits| 1 << bits).take_while(move |&power| power <= below)
}

/// The steps of a bisection below `value`, the longest first.
fn halvings(value: u64) -> impl Iterator<Item = u64> {
    powers(value).collect_vec().into_iter().rev()
}

/// Whether a case is so large that only a few like it can be tried.
pub(super) fn is_costly(mutator: Mutator, case: &Case) -> bool {
    mutator.seconds(case).is_some_and(|seconds| seconds > 0.004 || case.shape.size > 1 << 22)
}

impl<'a> Shrinker<'a> {
    /// Makes the inputs to try on a shape: more of them the smaller it is.
    pub(super) fn inputs(&self) -> impl Fn(&Case, u64, u64) -> Vec<Case> + use<'a> {
        let (mutator, frugal) = (self.mutator, self.frugal);
        move |like, size, wg| {
            let (mut plain, fitted) =
                (mutator.plain(like, size, wg), mutator.fitted(like, size, wg));
            if fitted.first().is_some_and(|case| is_costly(mutator, case)) {
                return fitted.into_iter().take(2).collect();
            } else if frugal {
                plain.truncate(1);
            }
            let varied =
                mutator.varied(like, size, wg, if frugal || size > 4 || wg > 8 { 0 } else { 48 });
            plain
                .into_iter()
                .chain(fitted.into_iter().take(if frugal { 1 } else { 3 }))
                .chain(varied)
                .unique()
                .collect()
        }
    }

    /// Takes the first of these shapes that is simpler than the best and fails.
    fn adopt_shape(&mut self, shapes: impl IntoIterator<Item = (u64, u64)>) -> bool {
        let (best, inputs) = (self.best.clone(), self.inputs());
        let rank = |&(size, wg): &(u64, u64)| (size, wg.wrapping_sub(1));
        let mut shapes = shapes
            .into_iter()
            .filter(|shape| rank(shape) < rank(&(best.shape.size, best.shape.wg)))
            .collect_vec();
        shapes.sort_by_key(rank);
        shapes.dedup();
        // Dear sizes are approached from above, by at most half in each turn.
        let mutator = self.mutator;
        let near = |case: &Case| 2 * case.shape.size > best.shape.size || !is_costly(mutator, case);
        self.adopt(shapes.into_iter().flat_map(|(size, wg)| inputs(&best, size, wg)).filter(near))
    }

    pub(super) fn shape(&mut self) {
        let scarce = self.frugal || self.mutator.builds_each_wg(&self.best);
        let limit = self.mutator.device.max_wg;
        let constants = self.mutator.target.constants();
        let mut wgs = FEW_WGS.to_vec();
        if scarce {
            // With a `require`, the smallest legal group sizes may be larger than those.
            let legal = |&wg: &u64| !self.mutator.fitted(&self.best, wg, wg).is_empty();
            wgs.extend(powers(limit).chain(constants.iter().copied()));
            wgs = wgs.into_iter().sorted().dedup().filter(legal).take(FEW_WGS.len()).collect();
        } else {
            wgs.extend(
                around(powers(limit).chain([96]).chain(constants.iter().copied()))
                    .chain(9..=16)
                    .filter(|&wg| wg != AUTO),
            );
        }
        self.adopt_shape(iproduct!(0..=if self.frugal { 4 } else { 9 }, wgs.iter().copied()));

        let costly = is_costly(self.mutator, &self.best);
        if costly {
            // As many groups of fewer work-items may be no longer costly at all.
            let groups = self.best.shape.size.div_ceil(self.best.shape.wg.max(1));
            let few = wgs
                .iter()
                .take(1)
                .filter(|&&to| 2 * to < self.best.shape.wg)
                .map(|&to| (groups * to, to))
                .collect_vec();
            self.adopt_shape(few);
        }
        let costly = is_costly(self.mutator, &self.best);
        if costly {
            self.size(&constants);
        }

        // Smaller groups, with as many of them and the same remainder.
        let Shape { size, wg, .. } = self.best.shape;
        let unit = wg.max(1);
        let alike = move |to: u64| {
            let sizes = [size / unit * to + size % unit % to, size.div_ceil(unit) * to, size];
            around([to, 2 * to, to * to])
                .chain(sizes)
                .chain([(size.div_ceil(unit).max(1) - 1) * to + 1])
                .map(move |size| (size, to))
        };
        let smaller = wgs.iter().copied().chain(
            around(powers(wg)).filter(|_| scarce && wg > 8).skip(12).step_by(if self.frugal {
                3
            } else {
                1
            }),
        );
        let smaller = smaller
            .filter(|&to| to != AUTO && (to < wg || wg == AUTO))
            .sorted()
            .dedup()
            .collect_vec();
        if scarce || costly {
            let tried = if costly { 2 } else { usize::MAX };
            smaller.into_iter().take(tried).any(|to| self.adopt_shape(alike(to)));
        } else {
            self.adopt_shape(smaller.into_iter().flat_map(alike));
        }

        self.size(&constants);
        self.wg(scarce || costly);
    }

    fn size(&mut self, constants: &[u64]) {
        let Shape { size, wg, .. } = self.best.shape;
        let unit = wg.max(1);
        let marks = powers(size).chain(powers(size / unit).map(|groups| groups * unit)).chain([
            unit / 2,
            3 * unit,
            unit * unit,
        ]);
        let remainders = powers(size)
            .map(|power| size % power)
            .chain([0, 1, 2].map(|groups| groups * unit + size % unit));
        let just_past = (2..=4).map(|more| (1 << size.max(1).ilog2()) + more);
        let sizes = around(marks.chain(constants.iter().copied()))
            .chain(remainders)
            .chain(just_past)
            .chain(0..=8);
        self.adopt_shape(sizes.map(|size| (size, wg)));
        // If none of the nearest sizes fails, the mark was hit, and bisecting would only cost time.
        let size = self.best.shape.size;
        if size > 1 << 12
            && !self.adopt_shape([1, 2, 4, unit].map(|less| (size.saturating_sub(less), wg)))
        {
            return;
        }
        for step in [unit, 1] {
            for less in halvings(self.best.shape.size / step) {
                self.adopt_shape(
                    self.best.shape.size.checked_sub(less * step).map(|size| (size, wg)),
                );
            }
        }
        if !self.frugal && self.best.shape.size <= 1 << 11 {
            self.adopt_shape((0..self.best.shape.size).map(|size| (size, wg)));
        }
    }

    /// Lowers the group size, with the size kept or lowered in step.
    fn wg(&mut self, scarce: bool) {
        let shapes = |best: &Case, to: u64| {
            let in_step = (best.shape.size + to).checked_sub(best.shape.wg).map(|size| (size, to));
            [
                (best.shape.size, to),
                (best.shape.size / best.shape.wg * to + best.shape.size % best.shape.wg, to),
            ]
            .into_iter()
            .chain(in_step)
        };
        let best = self.best.clone();
        if best.shape.wg == AUTO {
            return;
        }
        if !scarce
            && self
                .mutator
                .seconds(&best)
                .is_some_and(|seconds| seconds * (best.shape.wg as f64) < 0.2)
        {
            self.adopt_shape((1..best.shape.wg).flat_map(|to| shapes(&best, to)));
        } else if self.adopt_shape(
            [best.shape.wg - 1, best.shape.wg / 2]
                .into_iter()
                .filter(|&to| to > 0)
                .flat_map(|to| shapes(&best, to)),
        ) {
            for less in halvings(self.best.shape.wg) {
                let best = self.best.clone();
                self.adopt_shape(
                    best.shape
                        .wg
                        .checked_sub(less)
                        .filter(|&to| to > 0)
                        .into_iter()
                        .flat_map(|to| shapes(&best, to)),
                );
            }
        }
    }
}
