//! Makes a failing case as small and plain as it can be while it still fails.
//!
//! One case is simpler than another by its shape, as `Shape::rank` orders them, and then by its input.
//! Candidates are tried simplest first and do not depend on the run's seed, so that one fault ends
//! at one minimum wherever its shrinking starts.

mod input;
mod lines;
mod shape;
mod tensors;
#[cfg(test)]
mod tests;

use foldhash::HashSet;
use itertools::Itertools;

use crate::generate::{Mutator, Space, kernel, pairs};
use crate::model::case::{Case, Memory, Poison, Variant, View};
use crate::model::check::Change;
use crate::model::input::{Input, Sequence};

/// Runs cases and gives the number of the first that shows the fault. Once its budget is spent, it
/// finds none.
pub type FirstFailure<'a> = &'a mut dyn FnMut(&[Case]) -> Option<usize>;

/// The most times that all passes are repeated; later repeats gain too little.
const MAX_TURNS: usize = 12;

pub struct Shrinker<'a> {
    mutator: Mutator<'a>,
    best: Case,
    test: FirstFailure<'a>,
    /// Whether a run is so costly, or so often repeated, that only the likeliest inputs are tried.
    few_runs: bool,
    /// The cases that did not show the fault; none is run twice.
    cleared: HashSet<Case>,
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

impl<'a> Shrinker<'a> {
    pub fn new(mutator: Mutator<'a>, case: &Case, few_runs: bool, test: FirstFailure<'a>) -> Self {
        Self { mutator, best: case.clone(), test, few_runs, cleared: HashSet::default() }
    }

    /// The simplest case that was found to fail. Its type and operator stay within `space`.
    pub fn shrink(mut self, space: &Space) -> Case {
        self.default_settings();
        let start = self.best.clone();
        if !self.mutator.device.specialises || self.mutator.target.generates() {
            return self.run_passes(space);
        }
        // Without PoCL's build for each group size, the passes are a hundred times as quick.
        self.alter(|case| case.variant.specialise = false);
        let smallest = self.run_passes(space);
        let as_users_run_it = |case: &Case| {
            let mut case = case.clone();
            case.variant.specialise = true;
            space.fix(&mut case);
            case
        };
        let usual = as_users_run_it(&smallest);
        if usual == smallest || self.adopt([usual.clone()]) {
            return smallest;
        }
        // This shape fails only with specialisation off. Prefer any shape that fails as users run it.
        let (wgs, inputs) = ([1, 2, 3, 4, 8, 64], self.inputs());
        let small = wgs
            .into_iter()
            .flat_map(|wg| [wg - 1, wg, 2 * wg + 1].map(|size| usual.shape.resized(size, wg)));
        let small = small.flat_map(|shape| inputs(&usual, shape));
        if self.adopt(std::iter::once(as_users_run_it(&start)).chain(small)) {
            self.run_passes(space)
        } else {
            smallest
        }
    }

    /// Returns the settings that decide what is built to their defaults, which come before a small shape.
    fn default_settings(&mut self) {
        self.alter(|case| case.variant.memory = Memory::Buffer);
        self.alter(|case| case.variant.view = View::Contiguous);
        self.alter(|case| case.variant.standard = None);
        self.alter(|case| case.variant.optimise = true);
    }

    fn run_passes(&mut self, space: &Space) -> Case {
        for _ in 0..MAX_TURNS {
            let before = self.best.clone();
            self.kernel();
            self.other_case(space);
            if self.best.shape.is_named() {
                self.named_dims()
            } else {
                self.lines()
            }
            self.shape();
            self.axes(space);
            self.input();
            if self.best == before {
                break;
            }
        }
        self.best.clone()
    }

    /// The plainest input that fails on this shape, which needs no further build.
    pub fn shrink_input(mut self) -> Case {
        self.input();
        self.best
    }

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
                let cost = self.mutator.seconds(&case).filter(|_| !self.cleared.contains(&case));
                if let Some(cost) = cost {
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

    /// Takes simpler generated kernels for as long as one fails. Each costs a build, and is tried once.
    fn kernel(&mut self) {
        let mut cleared = HashSet::default();
        loop {
            let (best, inputs) = (self.best.clone(), self.inputs());
            let own =
                best.variant.kernel.as_ref().and_then(|it| it.choices.clone()).unwrap_or_default();
            let mut simpler = kernel::simpler(self.mutator, &best.variant).into_iter();
            let mut fails = |variant: Variant| {
                // A simplification that once hid the fault seldom works later, so it is not tried again.
                let kept =
                    variant.kernel.as_ref().and_then(|it| it.choices.clone()).unwrap_or_default();
                let change = own
                    .iter()
                    .filter(|it| kept.get(it.0) != Some(it.1))
                    .map(|it| (it.0.clone(), kept.get(it.0).copied()));
                let like = Case { variant, ..best.clone() };
                cleared.insert(change.collect_vec())
                    && self.adopt(
                        std::iter::once(like.clone())
                            .chain(inputs(&like, like.shape).into_iter().take(4)),
                    )
            };
            if !simpler.any(&mut fails) {
                break;
            }
        }
    }

    /// Gives the other case of a pair the plainest value that still shows the fault.
    fn other_case(&mut self, space: &Space) {
        let (best, inputs) = (self.best.clone(), self.inputs());
        let Some([_, own]) = best.varied_values() else { return };
        let values = pairs::usual_values(self.mutator.target, space, &best).into_iter();
        let is_param = matches!(best.change(), Some(Change::Param(_)));
        let plainer = values.take_while(|&value| if is_param { value != own } else { value < own });
        self.adopt(plainer.take(8).flat_map(|value| inputs(&best.versus(value), best.shape)));
    }

    /// Returns each axis to its default, and moves to the first type and operator that fail.
    fn axes(&mut self, space: &Space) {
        let (mutator, best) = (self.mutator, self.best.clone());
        let offsets = [0, 1, 2, 4]
            .map(|steps| steps * mutator.target.offset_step(best.variant.element).unwrap_or(0));
        let earlier = offsets.into_iter().dedup().take_while(|&offset| offset < best.offset);
        self.adopt(earlier.map(|offset| Case { offset, ..best.clone() }));
        self.alter(|case| case.poison = Poison::Finite);
        self.default_settings();
        for (number, (_, values)) in mutator.target.params().iter().enumerate() {
            let current = self.best.variant.params[number].1;
            let mut earlier = values.iter().take_while(|&&value| value != current).take(4);
            earlier.any(|&value| self.alter(|case| case.variant.params[number].1 = value));
        }
        let best = self.best.clone();
        let current = mutator.target.reduction(&best.variant);
        // Each costs a build, and a fault that the first few do not show is rarely in the next.
        let reductions = space.reductions(mutator.target);
        reductions.iter().take_while(|&&reduction| reduction != current).take(4).any(|reduction| {
            let flat = Sequence::flat(reduction.neutral()).into();
            let (cuts, tensors) = (best.input.cuts.clone(), best.input.tensors.clone());
            let mut like = best.with_input(Input { cuts, tensors, ..flat });
            (like.variant.element, like.variant.op) = (reduction.element, reduction.op);
            let Some(variant) = kernel::rewritten(mutator, like.variant.clone()) else {
                return false;
            };
            self.adopt(self.inputs()(&Case { variant, ..like }, best.shape))
        });
    }
}
