//! Draws inputs for many lines, such that neighbouring lines never have the same result.

use itertools::Itertools;
use rand::RngExt;
use smallvec::SmallVec;

use super::patterns::{self, Style};
use super::places;
use super::pool::{Pool, set_phase};
use super::random::{Random, log_uniform, pick};
use super::shapes::Boundaries;
use super::{loud, plain, values};
use crate::model::element::Bits;
use crate::model::input::{Input, Sequence};
use crate::model::operator::Reduction;
use crate::model::shape::Shape;
use crate::oracle::{self, Total};

/// A scan of noise has no closed form. Past this many elements, judging it takes longer than its launch.
const MAX_NOISY_SCAN: u64 = 1 << 11;
/// Past this many elements, lines of noise take longer to write than to reduce.
const MAX_NOISY: u64 = 1 << 15;
/// Past this many elements, most inputs are one constant with a few changes, so that the constant
/// can stay on the device from case to case.
const MAX_FRESH: u64 = 1 << 26;
const DRAWS: usize = 3;

/// The lengths that `count` segments take in turn: none, whole chunks, and any.
pub fn cuts(shape: &Shape, count: usize, rng: &mut Random) -> Vec<u64> {
    let (mean, wg) = (shape.size / shape.rows, shape.wg.max(1));
    let length = |_| {
        let any = rng.random_range(0..=2 * mean + 1);
        let chunk = pick(rng, &[wg, wg, 2 * wg, 32, 4 * wg, any.next_power_of_two()]);
        match rng.random_range(0..10) {
            0 | 1 => 0,
            2..5 if chunk <= shape.size => {
                (any / chunk).max(1) * chunk + pick(rng, &[1, 1, 1, 0, 2]) - 1
            }
            5 => log_uniform(rng, 1, 2 * mean),
            _ => any,
        }
    };
    (0..count).map(length).collect()
}

struct Drawer<'a> {
    reduction: &'a Reduction,
    shape: &'a Shape,
    /// The groups that share a line.
    groups: u64,
    pool: Pool,
}

impl Drawer<'_> {
    /// Sequences for a line of `len` elements whose result is none of `taken`, and that result.
    fn line(
        &self,
        len: u64,
        mut style: Style,
        taken: &[Total],
        rng: &mut Random,
    ) -> Option<(SmallVec<[Sequence; 1]>, Total)> {
        let reduction = self.reduction;
        let boundaries = Boundaries { size: len, wg: self.shape.wg.max(1), groups: self.groups };
        let total = |line: &Input| {
            let total = oracle::total_of_line(reduction, line, len)?;
            taken.iter().all(|other| total.differs_from(other)).then_some(total)
        };
        for _ in 0..DRAWS {
            let mut line = patterns::line(reduction, boundaries, self.pool, style, rng);
            let found = total(&line).or_else(|| {
                line.streams[0]
                    .plant(boundaries.spot(rng), plain::tag(reduction, taken.len() as u64));
                total(&line)
            });
            match found {
                Some(total) => return Some((line.streams, total)),
                None => style = Style::draw(self.pool, style.noisy, rng),
            }
        }
        None
    }

    fn patterns(&self, lengths: &[u64], rng: &mut Random) -> Option<Input> {
        let (elements, pool) = (self.shape.elements(), self.pool);
        let noisy = match self.reduction.gives.first_includes() {
            Some(_) => elements <= MAX_NOISY_SCAN,
            None => elements <= MAX_NOISY || self.shape.lines() == 1,
        };
        let (mut style, unlike) = (Style::draw(pool, noisy, rng), noisy && rng.random_ratio(1, 4));
        let each = usize::from(self.reduction.element.lanes) * self.reduction.op.operands();
        let mut streams = SmallVec::with_capacity(each * lengths.len());
        let mut taken = SmallVec::<[_; 5]>::new();
        for &len in lengths {
            // An empty segment has no values, but the last one may take its pattern.
            let (pattern, total) = self.line(len.max(1), style, &taken, rng)?;
            streams.extend(pattern);
            taken.push(total);
            if unlike {
                style = Style::draw(pool, noisy, rng);
            } else if noisy {
                style.slot = (style.slot + 1) % pool.slots;
            }
        }
        let mut input = Input { patterns: lengths.len(), ..Input::of_line(streams) };
        set_phase(&mut input, elements, rng);
        Some(input)
    }

    /// A value for `start`. One that beat every element would give all lines the same result.
    fn start(&self, rng: &mut Random) -> Option<Bits> {
        let Reduction { op, element, .. } = *self.reduction;
        match rng.random_range(0..8) {
            0 => None,
            1 | 2 if !op.adds() && op.fold().commutes() => Some(values::any(rng, element.scalar)),
            _ if op.direction().is_some() => Some(plain::tag(self.reduction, 0)),
            _ => Some(plain::tag(self.reduction, rng.random_range(0..7))),
        }
    }
}

/// The input with NaN in one of its patterns: somewhere inside, and in a line of over three elements at both ends.
fn with_nan(
    reduction: &Reduction,
    shape: &Shape,
    input: &Input,
    rng: &mut Random,
) -> Option<Input> {
    let (turn, mut input) = (rng.random_range(0..input.patterns), input.clone());
    let len = input.cuts.get(turn).copied().unwrap_or(shape.line_length());
    // With nothing but NaN there is no winner, and some functions raise.
    (len > u64::from(reduction.op.is_arg())).then_some(())?;
    let spot = Boundaries { size: len, wg: shape.wg.max(1), groups: 1 }.spot(rng);
    let first = turn * input.pattern(0).len();
    for at in [spot, 0, len - 1].into_iter().take(if len > 3 { 3 } else { 1 }) {
        input.streams[first].plant(at, reduction.element.scalar.of_float(f64::NAN));
    }
    (reduction.op.is_user_defined() || oracle::expect(reduction, &input, shape).is_ok())
        .then_some(input)
}

/// An input for a case of this shape, which `groups` groups work on.
pub fn input(
    reduction: &Reduction,
    shape: &Shape,
    groups: u64,
    pool: Pool,
    rng: &mut Random,
) -> Input {
    let input = numbers(reduction, shape, groups, pool, rng);
    let spoils = reduction.stray_nan && reduction.element.scalar.is_float() && input.patterns > 1;
    (spoils && rng.random_ratio(1, 16))
        .then(|| with_nan(reduction, shape, &input, rng))
        .flatten()
        .unwrap_or(input)
}

/// The same input, before [`with_nan`] may add to it.
fn numbers(
    reduction: &Reduction,
    shape: &Shape,
    groups: u64,
    pool: Pool,
    rng: &mut Random,
) -> Input {
    let groups = (groups / shape.lines().max(1)).max(1);
    let drawer = Drawer { reduction, shape, groups, pool };
    let start = if reduction.starts { drawer.start(rng) } else { None };
    if shape.elements() == 0 {
        return Input { start, ..Sequence::flat(reduction.neutral()).into() };
    }
    // Each pattern costs a `reference` many calls.
    let wanted: &[u64] = match reduction.op.is_user_defined() {
        true => &[3, 3, 3, 3, 3, 3, 3, 3, 3, 5],
        false => &[3, 3, 3, 3, 3, 3, 5, 5, 7, 11],
    };
    let count = places::turns(reduction, shape, pick(rng, wanted));
    let cut = shape.form.is_ragged() && shape.rows > 1 && rng.random_ratio(7, 8);
    let cuts = if cut { cuts(shape, count, rng) } else { Vec::new() };
    let length = |turn| cuts.get(turn).copied().unwrap_or(shape.line_length());
    let lengths: SmallVec<[_; 11]> = (0..count).map(length).collect();
    if reduction.op.is_fused() {
        return Input { cuts, ..loud::patterns(reduction, shape, &lengths, groups, pool, rng) };
    }
    let fresh = shape.elements() <= MAX_FRESH || rng.random_ratio(1, 8);
    let drawn = fresh.then(|| drawer.patterns(&lengths, rng)).flatten();
    // Each line was checked without `start`, and at a length that the last segment need not have.
    let checked = start.is_none() && !shape.form.is_ragged();
    let complete = |input| {
        let input = Input { start, cuts: cuts.clone(), ..input };
        (checked || oracle::expect(reduction, &input, shape).is_ok()).then_some(input)
    };
    drawn.and_then(complete).unwrap_or_else(|| {
        let spot =
            |&len: &u64| Boundaries { size: len.max(1), wg: shape.wg.max(1), groups }.spot(rng);
        let tagged =
            plain::tagged(reduction, &lengths.iter().map(spot).collect_vec(), shape.line_length());
        complete(tagged.clone()).unwrap_or(Input { cuts: cuts.clone(), ..tagged })
    })
}
