//! Shrinks the size and the group size.
//!
//! A fault may show at one value and not at the next, so likely values are tried before bisection.

use itertools::{Itertools, chain, iproduct};

use super::Shrinker;
use crate::generate::Mutator;
use crate::model::case::{AUTO, Case};
use crate::model::shape::{Dim, Shape};

/// Where each group size costs a build, only these are tried at small sizes.
const FEW_WGS: [u64; 8] = [1, 2, 3, 4, 5, 6, 7, 8];

pub(super) fn around(marks: impl IntoIterator<Item = u64>) -> impl Iterator<Item = u64> {
    marks.into_iter().flat_map(|mark| [mark.saturating_sub(1), mark, mark + 1])
}

pub(super) fn powers(below: u64) -> impl Iterator<Item = u64> + Clone {
    (0..41).map(|bits| 1 << bits).take_while(move |&power| power <= below)
}

/// The steps of a bisection below `value`, the longest first.
fn halvings(value: u64) -> impl Iterator<Item = u64> {
    powers(value).collect_vec().into_iter().rev()
}

/// Whether a case is so large that only a few like it can be tried.
pub(super) fn is_costly(mutator: Mutator, case: &Case) -> bool {
    mutator.seconds(case).is_some_and(|seconds| seconds > 0.004 || case.shape.bulk() > 1 << 22)
}

impl<'a> Shrinker<'a> {
    /// Makes the inputs to try on a shape: more of them the smaller it is.
    pub(super) fn inputs(&self) -> impl Fn(&Case, Shape) -> Vec<Case> + use<'a> {
        let (mutator, few_runs) = (self.mutator, self.few_runs);
        move |like, shape| {
            let fitted = mutator.fitted(like, shape);
            if fitted.first().is_some_and(|case| is_costly(mutator, case)) {
                // A fault that needs many lines seldom depends on a position within them.
                return fitted.into_iter().take(if shape.lines() > 3 { 1 } else { 2 }).collect();
            }
            let few = if few_runs { 1 } else { usize::MAX };
            let varied = if few_runs || shape.bulk() > 4 || shape.wg > 8 {
                0
            } else if shape.is_named() {
                12
            } else {
                48
            };
            let [plain, fitted] =
                [mutator.plain(like, shape), fitted].map(|cases| cases.into_iter().take(few));
            chain!(plain, fitted, mutator.varied(like, shape, varied)).unique().collect()
        }
    }

    /// Takes the first of these shapes that is simpler than the best and fails.
    pub(super) fn adopt_shape(&mut self, shapes: impl IntoIterator<Item = Shape>) -> bool {
        let (best, inputs) = (self.best.clone(), self.inputs());
        let simpler = shapes.into_iter().filter(|shape| shape.rank() < best.shape.rank());
        let shapes = simpler.sorted_by_key(Shape::rank).dedup();
        // Costly shapes are approached from above, by at most half in each turn.
        let mutator = self.mutator;
        let near =
            |case: &Case| 2 * case.shape.bulk() > best.shape.bulk() || !is_costly(mutator, case);
        self.adopt(shapes.flat_map(|shape| inputs(&best, shape)).filter(near))
    }

    /// The same for pairs of a size and a group size.
    fn adopt_sizes(&mut self, pairs: impl IntoIterator<Item = (u64, u64)>) -> bool {
        let shape = self.best.shape;
        self.adopt_shape(pairs.into_iter().map(|(size, wg)| shape.resized(size, wg)))
    }

    /// The group sizes to try on small shapes, in order, and whether they must be few.
    pub(super) fn small_wgs(&self) -> (Vec<u64>, bool) {
        let few = self.few_runs || self.mutator.builds_each_wg(&self.best);
        let (limit, constants) = (self.mutator.device.max_wg, self.mutator.target.constants());
        let mut wgs = FEW_WGS.to_vec();
        if few {
            // With a `require`, the smallest legal group sizes may be larger than those.
            let legal =
                |&wg: &u64| self.mutator.allows(&self.best, self.best.shape.resized(wg, wg));
            wgs.extend(powers(limit).chain(constants));
            wgs = wgs.into_iter().sorted().dedup().filter(legal).take(FEW_WGS.len()).collect();
        } else {
            let marks = around(chain!(powers(limit), [96], constants));
            wgs.extend(marks.chain(9..=16).filter(|&wg| wg != AUTO));
        }
        (wgs, few)
    }

    pub(super) fn shape(&mut self) {
        let (wgs, few_wgs) = self.small_wgs();
        self.adopt_sizes(iproduct!(0..=if self.few_runs { 4 } else { 9 }, wgs.iter().copied()));

        if is_costly(self.mutator, &self.best) && self.best.shape.lines() == 1 {
            // As many groups of fewer work-items may be no longer costly at all.
            let Shape { size, wg, .. } = self.best.shape;
            let fewest = wgs.first().filter(|&&to| 2 * to < wg);
            self.adopt_sizes(fewest.map(|&to| (size.div_ceil(wg) * to, to)));
        }
        let costly = is_costly(self.mutator, &self.best);
        if costly {
            self.lower(Dim::Size);
        }

        // Smaller groups, with as many of them and the same remainder.
        let Shape { size, wg, .. } = self.best.shape;
        let unit = wg.max(1);
        let alike = move |to: u64| {
            let groups = size.div_ceil(unit);
            let sizes = [size / unit * to + size % unit % to, groups * to, size];
            chain!(around([to, 2 * to, to * to]), sizes, [(groups.max(1) - 1) * to + 1])
                .map(move |size| (size, to))
        };
        let larger = around(powers(wg)).filter(|_| few_wgs && wg > 8).skip(12);
        let all = wgs.iter().copied().chain(larger.step_by(if self.few_runs { 3 } else { 1 }));
        let smaller = all.filter(|&to| to != AUTO && (to < wg || wg == AUTO)).sorted().dedup();
        if few_wgs || costly {
            let tried = if costly { 2 } else { usize::MAX };
            smaller.take(tried).any(|to| self.adopt_sizes(alike(to)));
        } else {
            self.adopt_sizes(smaller.flat_map(alike));
        }

        self.lower(Dim::Size);
        self.wg(few_wgs || costly);
    }

    /// Lowers one dimension, and keeps the others.
    pub(super) fn lower(&mut self, dim: Dim) {
        let adopt = |this: &mut Self, values: &mut dyn Iterator<Item = u64>| {
            let shape = this.best.shape;
            this.adopt_shape(values.filter_map(|value| shape.with(dim, value)))
        };
        let value = |this: &Self| this.best.shape.get(dim);
        let (own, unit) = (value(self), self.best.shape.wg.max(1));
        let groups = powers(own / unit).map(|groups| groups * unit);
        let marks = chain!(powers(own), groups, [unit / 2, 3 * unit, unit * unit]);
        let remainders = powers(own).map(|power| own % power);
        let tails = [0, 1, 2].map(|groups| groups * unit + own % unit);
        let just_past = (2..=4).map(|more| (1 << own.max(1).ilog2()) + more);
        let marks = around(marks.chain(self.mutator.target.constants()));
        let least = self.best.shape.least(dim);
        adopt(self, &mut chain!(marks, remainders, tails, just_past, least..=least + 8));
        // If none of the next smaller values fails, this is the threshold, and bisecting would waste time.
        let own = value(self);
        let mut nearest = [1, 2, 4, unit].into_iter().map(|less| own.saturating_sub(less));
        if self.best.shape.bulk() > 1 << 12 && !adopt(self, &mut nearest) {
            return;
        }
        for step in [unit, 1] {
            for less in halvings(value(self) / step) {
                adopt(self, &mut value(self).checked_sub(less * step).into_iter());
            }
        }
        if !self.few_runs && self.best.shape.bulk() <= if dim.is_named() { 1 << 6 } else { 1 << 11 }
        {
            adopt(self, &mut (0..value(self)));
        }
    }

    /// Lowers the group size, with the size kept or lowered in step.
    fn wg(&mut self, few_wgs: bool) {
        let lowered = |Shape { size, wg, .. }: Shape, to: u64| {
            let sizes = chain!([size, size / wg * to + size % wg], (size + to).checked_sub(wg));
            sizes.map(move |size| (size, to)).filter(move |_| to > 0)
        };
        let (shape, wg) = (self.best.shape, self.best.shape.wg);
        if wg == AUTO {
            return;
        }
        let seconds = self.mutator.seconds(&self.best);
        if !few_wgs && seconds.is_some_and(|seconds| seconds * (wg as f64) < 0.2) {
            self.adopt_sizes((1..wg).flat_map(|to| lowered(shape, to)));
        } else if self.adopt_sizes(lowered(shape, wg - 1).chain(lowered(shape, wg / 2))) {
            for less in halvings(self.best.shape.wg) {
                self.adopt_sizes(lowered(self.best.shape, self.best.shape.wg.saturating_sub(less)));
            }
        }
    }
}
