//! Generates kernels that are correct by construction, a few cases for each, and simpler kernels.

mod choices;
mod fold;
mod program;
mod spelling;
mod syntax;
#[cfg(test)]
mod tests;
mod tree;

use itertools::Itertools;
use rand::RngExt;

use self::choices::Source;
use super::{Mutator, Pool, Random, Space, pick, plain, set_input};
use crate::model::case::{Case, Variant};
use crate::model::generated::Choices;
use crate::model::shape::Dim;

/// Enough to keep several compilers at work.
const KERNELS_PER_ROUND: usize = 16;
/// A launch costs a thousandth of a build, so each kernel gets several cases.
const CASES_PER_KERNEL: usize = 6;
const TRIES: usize = 40;

/// PoCL compiles groups of 1 and 2 in a way of their own, and vectorises from 4 or 8 on.
const WGS: [u64; 16] = [1, 2, 2, 3, 4, 4, 5, 7, 8, 16, 24, 32, 32, 33, 64, program::MAX_WG];

fn written(mutator: Mutator, variant: &Variant, source: Source) -> Variant {
    let Mutator { target, device, .. } = mutator;
    let reduction = target.reduction(variant);
    let kernel = program::write(source, device, target.form(), &reduction);
    Variant { kernel: Some(kernel.into()), ..variant.clone() }
}

/// A new kernel's cases. They share one group size, since PoCL compiles again for each.
fn cases_of_one(mutator: Mutator, space: &Space, rng: &mut Random) -> Vec<Case> {
    let Mutator { target, device, .. } = mutator;
    let reduction = pick(rng, &space.reductions(target));
    // Plain kernels are quick to build, and intricate ones try more at once.
    let chance = pick(rng, &[15, 25, 25, 40]);
    let params =
        target.params_on(device).into_iter().map(|(name, values)| (name, pick(rng, &values)));
    let variant =
        Variant { params: params.collect(), ..Variant::new(reduction.element, reduction.op) };
    let variant = written(mutator, &variant, Source::Drawn(rng, chance));
    let mut cases: Vec<Case> = Vec::new();
    for _ in 0..TRIES {
        let wg = cases.first().map(|first| first.shape.wg);
        let wg = wg.unwrap_or_else(|| {
            space.wgs.as_ref().map_or(pick(rng, &WGS), |list| list.draw(rng, false))
        });
        let sizes = [
            wg,
            wg,
            3 * wg + 1,
            2 * wg,
            5 * wg - 1,
            rng.random_range(0..=wg),
            rng.random_range(0..=8 * wg),
        ];
        let size = space.sizes.as_ref().map_or(pick(rng, &sizes), |list| list.draw(rng, true));
        let mut case = Case::blank(variant.clone(), &reduction, target.shape(size, wg));
        if target.form().has(Dim::Rows) {
            case.shape.rows =
                space.rows.as_ref().map_or(rng.random_range(1..=3), |list| list.draw(rng, true));
        }
        space.fix(&mut case);
        if mutator.seconds(&case).is_none() {
            continue;
        }
        match plain::all(&reduction, &case.shape)
            .into_iter()
            .nth(cases.len())
            .filter(|_| cases.len() < 2)
        {
            Some(input) => case.input = input,
            None => set_input(target, device, &mut case, Pool { seed: 0, slots: 6 }, rng),
        }
        space.fix(&mut case);
        cases.push(case);
        if cases.len() == CASES_PER_KERNEL {
            break;
        }
    }
    cases
}

/// The cases of several new kernels, `most` at the most, and the estimated seconds of their builds.
pub fn round(mutator: Mutator, space: &Space, most: usize, rng: &mut Random) -> (Vec<Case>, f64) {
    let kernels = (0..KERNELS_PER_ROUND).flat_map(|_| cases_of_one(mutator, space, rng));
    let cases = kernels.take(most).collect_vec();
    let builds = cases.len().div_ceil(CASES_PER_KERNEL);
    (cases, builds as f64 * mutator.device.api.dialect().build_seconds)
}

fn choices_of(variant: &Variant) -> Option<&Choices> {
    variant.kernel.as_ref()?.choices.as_ref()
}

/// The variant with its kernel written again for its type and operator. A stored kernel has only its text.
pub fn rewritten(mutator: Mutator, variant: Variant) -> Option<Variant> {
    match variant.kernel {
        None => Some(variant),
        Some(_) => Some(written(mutator, &variant, Source::Given(choices_of(&variant)?))),
    }
}

/// Variants whose kernels are simpler than this one's, the simplest first.
pub fn simpler(mutator: Mutator, variant: &Variant) -> Vec<Variant> {
    let all = choices_of(variant).into_iter().flat_map(choices::simpler);
    all.map(|choices| written(mutator, variant, Source::Given(&choices))).unique().collect()
}
