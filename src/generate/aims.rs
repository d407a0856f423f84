//! Lists the extents at which the code's own numbers may send a shape down another path.

use itertools::{Itertools, chain, iproduct};
use rand::RngExt;
use rand::seq::SliceRandom;
use smallvec::{SmallVec, smallvec};

use super::random::Random;
use super::space::Space;
use crate::model::device::Device;
use crate::model::shape::{Dim, Shape};
use crate::spec::Target;

/// Hidden, intermediate and vocabulary sizes of well-known models, and sides of common grids.
#[rustfmt::skip]
const USUAL: [u64; 48] = [
    80, 96, 192, 320, 384, 576, 640, 768, 896, 1000, 1152, 1280, 1536, 2304, 2560, 2880, 3072, 3584, 4096, 5120,
    6144, 7168, 8192, 10000, 11008, 12288, 13824, 14336, 16384, 18944, 28672, 30522, 32000, 32064, 49152, 50257,
    50304, 65536, 100_000, 102_400, 128_256, 129_280, 151_936, 152_064, 201_088, 256_000, 262_144, 1_000_000,
];

/// So many of the code's numbers are combined with each other.
const COMBINED: usize = 20;
/// The most aims that come of combining them.
const MOST: usize = 6000;
/// The first pass takes aims of up to the first number of elements, and each further pass four times
/// that. So cheap aims get several inputs before a costly one gets its first.
const ELEMENTS: [u64; 2] = [1 << 14, 1 << 24];

/// Values for one or two dimensions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Aim {
    values: SmallVec<[(Dim, u64); 2]>,
    /// Whether the first value counts groups, and no elements.
    per_group: bool,
}

impl Aim {
    fn elements(&self) -> u64 {
        let counted = self.values.iter().filter(|it| it.0 != Dim::Wg);
        counted.fold(if self.per_group { 64 } else { 1 }, |all, it| it.1.saturating_mul(all))
    }

    pub fn wg(&self) -> Option<u64> {
        self.values.iter().find(|it| it.0 == Dim::Wg).map(|it| it.1)
    }

    /// A small shape, with this aim's extents in place of its own. Beside a large aim the others are tiny.
    pub fn applied(&self, mut shape: Shape, free: &[Dim], rng: &mut Random) -> Shape {
        for &dim in free {
            let extent = shape.get(dim).max(1);
            let extent = if self.elements() > ELEMENTS[0] / 4 {
                extent.min(rng.random_range(1..=3))
            } else {
                extent
            };
            shape = shape.with(dim, extent).unwrap_or(shape);
        }
        let unit = if self.per_group { shape.wg.max(1) } else { 1 };
        let extents = self.values.iter().filter(|it| it.0 != Dim::Wg);
        extents.fold(shape, |shape, &(dim, value)| {
            let value = value * unit + u64::from(self.per_group && rng.random());
            shape.with(dim, value).unwrap_or(shape)
        })
    }
}

/// The extents that meet a product, a quotient, a remainder or a window of two numbers.
fn combined(a: u64, b: u64, largest: u64) -> impl Iterator<Item = u64> {
    let (past, far) = ((b + 1).next_multiple_of(a), (largest + 1).next_multiple_of(a));
    let remainders = [a + b, far + b].into_iter().filter(move |_| b < a);
    chain!([a * b, a * b + 1, past, past + 1, a.midpoint(b)], remainders)
}

/// Two extents that meet a condition on each, or on their product or their ratio.
fn paired(a: u64, b: u64) -> impl Iterator<Item = [u64; 2]> {
    let each = [[a, b], [a + 1, b + 1], [a, b + 1], [a + 1, b], [a - 1, b + 1]];
    chain!(each, (b > a).then(|| [[a, b.div_ceil(a)], [a, b / a + 1]]).into_iter().flatten())
}

/// Two extents for a condition with one number.
fn factored(number: u64) -> impl Iterator<Item = [u64; 2]> {
    let divisors = (2..=number.isqrt()).filter(move |&it| number.is_multiple_of(it)).collect_vec();
    let some = chain!(divisors.first(), divisors.get(divisors.len() / 2), divisors.last());
    let exact = some.map(|&it| [it, number / it]).collect_vec();
    chain!(exact, [[2, number / 2 + 1], [number.isqrt() + 1; 2], [2, 2 * number], [3, 3 * number]])
}

/// The aims of one target, the cheapest first.
#[derive(Default)]
pub struct Aims {
    all: Vec<Aim>,
    /// The extents that the user has not listed.
    pub free: Vec<Dim>,
}

/// How far a search has come among them.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    pub pass: u32,
    place: usize,
}

impl Aims {
    pub fn of(target: &Target, device: &Device, space: &Space, rng: &mut Random) -> Self {
        let (own, dims) = (target.numbers(), target.extents().collect_vec());
        let units = [1, 2, 4].map(|it| it * device.compute_units).into_iter().filter(|&it| it > 1);
        let few = chain!(own.iter().copied().take(COMBINED), units).unique().collect_vec();
        let largest = few.iter().copied().filter(|&it| it < 1 << 18).max().unwrap_or(1);
        let alone = |(dim, value)| Aim { values: smallvec![(dim, value)], per_group: false };
        let both = |dims: [Dim; 2], [a, b]: [u64; 2]| Aim {
            values: smallvec![(dims[0], a), (dims[1], b)],
            per_group: false,
        };

        let near =
            chain!(&own, &few).flat_map(|&it| [it - 1, it, it + 1, 2 * it, 3 * it]).chain(USUAL);
        let plain = iproduct!(dims.clone(), near.collect_vec()).map(alone);
        let mut more = Vec::new();
        for (&a, &b) in iproduct!(&few, &few) {
            more.extend(iproduct!(dims.clone(), combined(a, b, largest).collect_vec()).map(alone));
        }
        for (first, second) in iproduct!(dims.clone(), dims.clone()).filter(|it| it.0 != it.1) {
            let pairs = iproduct!(&few, &few).flat_map(|(&a, &b)| paired(a, b));
            let pairs = pairs.chain(few.iter().flat_map(|&it| factored(it)));
            more.extend(pairs.map(|values| both([first, second], values)));
        }
        for (&dim, &number) in iproduct!(&dims, &few).filter(|_| !target.only_auto()) {
            more.push(Aim { per_group: true, ..alone((dim, number)) });
            let wgs = few.iter().filter(|&&wg| wg <= device.max_wg && space.allows_wg(wg));
            more.extend(
                wgs.flat_map(|&wg| [number, number + 1].map(|it| both([dim, Dim::Wg], [it, wg]))),
            );
        }

        let list = |dim| space.list(dim).or(target.listed(dim));
        let is_allowed = |aim: &Aim| {
            let is_listed = |&(dim, value): &(Dim, u64)| {
                dim == Dim::Wg || list(dim).is_none_or(|it| it.contains(value))
            };
            // Every case meets an aim whose dimensions the user has fixed.
            let is_open = |&(dim, _): &(Dim, u64)| list(dim).is_none_or(|it| it.count() > 1);
            aim.elements() <= ELEMENTS[1]
                && aim.values.iter().all(is_listed)
                && aim.values.iter().any(is_open)
        };
        more.iter_mut().for_each(|aim| aim.values.sort());
        more = more.into_iter().filter(is_allowed).unique().collect();
        more.shuffle(rng);
        let mut all =
            plain.filter(is_allowed).chain(more.into_iter().take(MOST)).unique().collect_vec();
        all.sort_by_key(|aim| (aim.elements().max(ELEMENTS[0]) - 1).ilog2() / 2);
        Self { all, free: dims.iter().copied().filter(|&dim| list(dim).is_none()).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn at(&self, cursor: Cursor) -> &Aim {
        &self.all[cursor.place]
    }

    pub fn advance(&self, cursor: &mut Cursor) {
        let passes = (ELEMENTS[1] / ELEMENTS[0]).ilog2() / 2 + 1;
        let limit = ELEMENTS[0] << (2 * (cursor.pass % passes));
        *cursor = match self.all.get(cursor.place + 1) {
            Some(next) if next.elements() <= limit => Cursor { place: cursor.place + 1, ..*cursor },
            _ => Cursor { pass: cursor.pass + 1, place: 0 },
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generate::random::seeded;
    use crate::model::api::Api;
    use crate::spec::List;

    #[test]
    fn a_shape_that_the_user_has_fixed_leaves_nothing_to_aim_at() {
        let target = crate::spec::load("faulty/opencl/halving").unwrap();
        let has_aims = |sizes: Option<List>| {
            let space = Space { sizes, wgs: Some(List::of(250)), ..Space::default() };
            !Aims::of(&target, &Device::nominal(Api::OpenCl), &space, &mut seeded([1])).is_empty()
        };
        assert!(has_aims(None));
        assert!(!has_aims(Some(List::of(USUAL[9]))));
    }
}
