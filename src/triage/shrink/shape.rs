//! Shrinks the size and the group size. Failure is not monotonic in either, so structured candidates
//! come first and halving last.

use itertools::{Itertools, chain, iproduct};

use super::Shrinker;
use crate::generate::Mutator;
use crate::model::case::{AUTO, Case};
use crate::model::shape::Shape;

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
        let (mutator, few_runs) = (self.mutator, self.few_runs);
        move |like, size, wg| {
            let (mut plain, fitted) =
                (mutator.plain(like, size, wg), mutator.fitted(like, size, wg));
            if fitted.first().is_some_and(|case| is_costly(mutator, case)) {
                return fitted.into_iter().take(2).collect();
            } else if few_runs {
                plain.truncate(1);
            }
            let fitted = fitted.into_iter().take(if few_runs { 1 } else { 3 });
            let varied = if few_runs || size > 4 || wg > 8 { 0 } else { 48 };
            chain!(plain, fitted, mutator.varied(like, size, wg, varied)).unique().collect()
        }
    }

    /// Takes the first of these shapes that is simpler than the best and fails.
    fn adopt_shape(&mut self, shapes: impl IntoIterator<Item = (u64, u64)>) -> bool {
        let (best, inputs) = (self.best.clone(), self.inputs());
        let rank = |&(size, wg): &(u64, u64)| (size, wg.wrapping_sub(1));
        let own = rank(&(best.shape.size, best.shape.wg));
        let shapes = shapes.into_iter().filter(|it| rank(it) < own).sorted_by_key(rank).dedup();
        // Costly sizes are approached from above, by at most half in each turn.
        let mutator = self.mutator;
        let near = |case: &Case| 2 * case.shape.size > best.shape.size || !is_costly(mutator, case);
        self.adopt(shapes.flat_map(|(size, wg)| inputs(&best, size, wg)).filter(near))
    }

    pub(super) fn shape(&mut self) {
        let few_wgs = self.few_runs || self.mutator.builds_each_wg(&self.best);
        let limit = self.mutator.device.max_wg;
        let constants = self.mutator.target.constants();
        let mut wgs = FEW_WGS.to_vec();
        if few_wgs {
            // With a `require`, the smallest legal group sizes may be larger than those.
            let legal = |&wg: &u64| !self.mutator.fitted(&self.best, wg, wg).is_empty();
            wgs.extend(powers(limit).chain(constants.iter().copied()));
            wgs = wgs.into_iter().sorted().dedup().filter(legal).take(FEW_WGS.len()).collect();
        } else {
            let marks = around(chain!(powers(limit), [96], constants.clone()));
            wgs.extend(marks.chain(9..=16).filter(|&wg| wg != AUTO));
        }
        self.adopt_shape(iproduct!(0..=if self.few_runs { 4 } else { 9 }, wgs.iter().copied()));

        if is_costly(self.mutator, &self.best) {
            // As many groups of fewer work-items may be no longer costly at all.
            let Shape { size, wg, .. } = self.best.shape;
            let fewest = wgs.first().filter(|&&to| 2 * to < wg);
            self.adopt_shape(fewest.map(|&to| (size.div_ceil(wg) * to, to)));
        }
        let costly = is_costly(self.mutator, &self.best);
        if costly {
            self.size(&constants);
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
            smaller.take(tried).any(|to| self.adopt_shape(alike(to)));
        } else {
            self.adopt_shape(smaller.flat_map(alike));
        }

        self.size(&constants);
        self.wg(few_wgs || costly);
    }

    fn size(&mut self, constants: &[u64]) {
        let Shape { size, wg, .. } = self.best.shape;
        let unit = wg.max(1);
        let groups = powers(size / unit).map(|groups| groups * unit);
        let marks = chain!(powers(size), groups, [unit / 2, 3 * unit, unit * unit]);
        let remainders = powers(size).map(|power| size % power);
        let tails = [0, 1, 2].map(|groups| groups * unit + size % unit);
        let just_past = (2..=4).map(|more| (1 << size.max(1).ilog2()) + more);
        let marks = around(marks.chain(constants.iter().copied()));
        let sizes = chain!(marks, remainders, tails, just_past, 0..=8);
        self.adopt_shape(sizes.map(|size| (size, wg)));
        // If none of the nearest sizes fails, the mark was hit, and bisecting would only cost time.
        let size = self.best.shape.size;
        let nearest = [1, 2, 4, unit].map(|less| (size.saturating_sub(less), wg));
        if size > 1 << 12 && !self.adopt_shape(nearest) {
            return;
        }
        for step in [unit, 1] {
            for less in halvings(self.best.shape.size / step) {
                let size = self.best.shape.size.checked_sub(less * step);
                self.adopt_shape(size.map(|size| (size, wg)));
            }
        }
        if !self.few_runs && self.best.shape.size <= 1 << 11 {
            self.adopt_shape((0..self.best.shape.size).map(|size| (size, wg)));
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
            self.adopt_shape((1..wg).flat_map(|to| lowered(shape, to)));
        } else if self.adopt_shape(lowered(shape, wg - 1).chain(lowered(shape, wg / 2))) {
            for less in halvings(self.best.shape.wg) {
                self.adopt_shape(lowered(self.best.shape, self.best.shape.wg.saturating_sub(less)));
            }
        }
    }
}
