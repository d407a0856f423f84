//! Inputs for fused operators in which a few planted elements carry the result, so that losing,
//! doubling or adding one moves it by far more than rounding can.

use itertools::Itertools;
use rand::RngExt;

use super::patterns::{self, Pool};
use super::shapes::Boundaries;
use super::{Random, pick, plain};
use crate::model::element::{Bits, Format, Scalar};
use crate::model::fused::{Eps, USUAL_EPS, noise};
use crate::model::input::{Input, PERIOD, Sequence};
use crate::model::operator::{Operator, Reduction};
use crate::model::shape::Shape;

/// This far below the maximum, 2^32 elements together weigh less than a thousandth of it.
const SILENT: f64 = 31.0;
/// Past these lengths, the rounding of a sum of equal terms would hide a mistake in a line whose
/// mean is beside its spread, or far beyond it.
const MAX_OFF_CENTRE: u64 = 1 << 10;
const MAX_FAR: u64 = 1 << 8;
/// Past this many elements, lines share a flat background, which is quick to write.
const MAX_NOISY: u64 = 1 << 14;

fn format(scalar: Scalar) -> Format {
    scalar.format().expect("fused operators work on floats")
}

/// The size of a planted element.
fn loudness(reduction: &Reduction) -> f64 {
    let half = [reduction.acc, reduction.result].iter().any(|of| of.scalar == Scalar::F16);
    match reduction.op {
        // It may exponentiate.
        Operator::Reference => 16.0,
        op if half && (!op.is_elementwise() || reduction.acc.scalar == Scalar::F16) => 16.0,
        _ => 1024.0,
    }
}

pub fn background(reduction: &Reduction) -> Bits {
    reduction.element.scalar.of_float(if reduction.op.exponentiates() {
        -1.0 - SILENT
    } else {
        0.0
    })
}

/// The value of a plain input's planted element, a little different for each `line`.
pub fn tag(reduction: &Reduction, line: u64) -> Bits {
    let step = (line % 16) as f64 / 8.0;
    let value = if reduction.op.exponentiates() {
        -1.0 - 2.0 * step
    } else {
        loudness(reduction) * (1.0 - 0.4375 * step)
    };
    reduction.element.scalar.of_float(value)
}

/// Lines whose results each hang on one of `places`, and differ from one another.
pub fn tagged(reduction: &Reduction, places: &[u64], len: u64) -> Input {
    let pattern = |(line, &at): (u64, &u64)| {
        // A lone element normalises to the same whatever its size.
        let beside = at.checked_sub(1).unwrap_or(len.saturating_sub(1));
        let other =
            (reduction.op.is_elementwise() && line > 0).then(|| (beside, tag(reduction, 2 * line)));
        let own = (at, tag(reduction, if other.is_some() { 0 } else { line }));
        [Sequence::flat(background(reduction)).with(other.into_iter().chain([own]))]
    };
    Input::of_patterns(&(0..).zip(places).map(pattern).collect_vec())
}

/// Plain inputs for a shape that has elements: one on each edge, then one that is not silent.
pub fn plain(reduction: &Reduction, shape: &Shape) -> Vec<Input> {
    let (len, turns) = (shape.line_length(), plain::turns(reduction, shape, 3));
    let edges =
        plain::edges(len, shape.wg.max(1)).map(|at| tagged(reduction, &vec![at; turns], len));
    let (scalar, sign) =
        (reduction.element.scalar, if reduction.op.exponentiates() { -1.0 } else { 1.0 });
    let level = |line| {
        [Sequence::flat(scalar.of_float(sign))
            .with([(0, scalar.of_float(sign * (2 + line) as f64))])]
    };
    let audible =
        (len <= MAX_OFF_CENTRE).then(|| Input::of_patterns(&(0..turns).map(level).collect_vec()));
    // A lone element that is not zero is all mean, which sound spellings subtract differently.
    let lone = (len == 1 && reduction.op.centres()).then(|| Sequence::flat(0).into());
    edges.chain(audible).chain(lone).collect()
}

/// What the lines of one case have in common.
struct Style {
    base: Sequence,
    /// A plant is `level` plus a multiple of `scale`.
    level: f64,
    scale: f64,
    multiples: &'static [f64],
}

const FALLING: &[f64] = &[0.0, -0.5, -1.0, -1.5, -0.25];
const SIGNED: &[f64] = &[1.0, -1.0, 0.75, -0.625, 1.25, 0.5, -1.5];
const RISING: &[f64] = &[1.0, 0.75, 1.25, 0.5, 1.5];

struct Drawer<'a> {
    reduction: &'a Reduction,
    len: u64,
    noisy: bool,
    seed: u32,
}

impl Drawer<'_> {
    fn flat(&self, value: f64) -> Sequence {
        Sequence::flat(self.reduction.element.scalar.of_float(value))
    }

    fn noise(&self, around: &[f64]) -> Sequence {
        noise(self.reduction.element.scalar, self.seed, around)
    }

    fn logits(&self, rng: &mut Random) -> Style {
        let Reduction { acc, infinities, fused, .. } = *self.reduction;
        // The exponential of this overflows, and that of its negative is lost.
        let beyond = f64::from(format(acc.scalar).max_exponent + 1).max(100.0);
        let level = match rng.random_range(0..10) {
            0..3 if fused.shifted && acc.scalar.bytes() > 2 => {
                beyond * pick(rng, &[1.0, -1.0, 1.0, 2.0, -2.0, 8.0])
            }
            0..3 if fused.shifted => pick(rng, &[12.0, -12.0]),
            _ => pick(rng, &[-1.0, -1.0, -4.0, 0.0, 3.0]),
        };
        let base = match rng.random_range(0..20) {
            0..3 if infinities => self.flat(f64::NEG_INFINITY),
            3 => self.flat(level.min(0.0) - 1e4),
            // The rest weighs as much as a plant, so that parts of the line weigh unequally.
            4..8 => self.flat(level - (self.len as f64).ln().round()),
            8..11 if self.noisy && level.abs() < 8.0 && self.len <= 64 => {
                self.noise(&[-4.0, -2.0, -0.5, 1.0])
            }
            8..10 if self.noisy && level.abs() < 8.0 => self.noise(&[-16.0, -32.0]),
            _ => self.flat(level - SILENT),
        };
        Style { base, level, scale: 1.0, multiples: FALLING }
    }

    fn values(&self, eps: Option<f64>, rng: &mut Random) -> Style {
        let Reduction { op, element, acc, fused, .. } = *self.reduction;
        let (own, wide, len) = (format(element.scalar), format(acc.scalar), self.len as f64);
        let multiples = if op == Operator::Mean || rng.random() { RISING } else { SIGNED };
        let about = |level, scale| Style { base: self.flat(level), level, scale, multiples };
        let referred = op == Operator::Reference;
        match (rng.random_range(0..20), eps) {
            (0..3, _) if referred && fused.shifted && self.len <= MAX_OFF_CENTRE => {
                about(pick(rng, &[96.0, -128.0]), 8.0)
            }
            (0..3, _) if op.centres() && fused.shifted && self.len <= MAX_FAR => {
                // Its square has no bits left for the spread.
                let exponent = wide.precision / 2 + rng.random_range(-2..=1);
                let level =
                    2f64.powi(exponent.min(own.precision - 1).min(own.max_exponent / 2 - 3));
                about(level * pick(rng, &[1.0, -1.0]), 2.0 * len.sqrt().round())
            }
            (0..3, _)
                if op == Operator::Norm
                    && fused.rescales
                    && own.max_exponent >= wide.max_exponent =>
            {
                about(
                    0.0,
                    2f64.powi(
                        pick(rng, &[1, -1])
                            * (own.max_exponent / 2 + rng.random_range(1..own.max_exponent / 3)),
                    ),
                )
            }
            // A stray zero is now as far from the rest as a plant.
            (3..7, _)
                if self.len <= if fused.shifted || !op.centres() { MAX_OFF_CENTRE } else { 16 } =>
            {
                let level = if referred { -16.0 } else { pick(rng, &[1.0, -1.0, 2.0]) };
                about(level, if referred { 10.0 } else { level * len.powf(0.25).round() })
            }
            (7..10, Some(eps)) => about(
                0.0,
                pick(rng, &[0.0, 0.25, 0.5, 0.5, 1.0, 1.0]) * (eps.max(1e-7) * len).sqrt(),
            ),
            (10..14, _) if self.noisy => {
                let scale =
                    if referred { 12.0 } else { (2.0 * len.sqrt()).min(loudness(self.reduction)) };
                Style { base: self.noise(&[0.5, -0.5, 1.0, -0.25]), ..about(0.0, scale) }
            }
            _ => about(
                0.0,
                loudness(self.reduction)
                    / if referred { 1.0 } else { pick(rng, &[1.0, 1.0, 2.0, 4.0]) },
            ),
        }
    }

    fn line(
        &self,
        style: &Style,
        boundaries: Boundaries,
        turn: usize,
        rng: &mut Random,
    ) -> Sequence {
        let (scalar, mut line) = (self.reduction.element.scalar, style.base.clone());
        // More plants try more places at once, but each is then a smaller part of the result.
        let most =
            if scalar.bytes() > 2 && self.reduction.result.scalar.bytes() > 2 { 6 } else { 3 };
        if self.reduction.op.exponentiates()
            && self.reduction.infinities
            && boundaries.size > 1
            && rng.random_ratio(1, 16)
        {
            line.plant(0, scalar.of_float(f64::NEG_INFINITY));
        }
        for number in 0..rng.random_range(1..=most) {
            let multiple = style.multiples
                [if number == 0 { turn } else { rng.random_range(0..35) } % style.multiples.len()];
            line.plant(boundaries.spot(rng), scalar.of_float(style.level + style.scale * multiple));
        }
        if self.reduction.nan.is_some()
            && self.reduction.op != Operator::Reference
            && rng.random_ratio(1, 40)
        {
            line.plant(boundaries.spot(rng), scalar.of_float(f64::NAN));
        }
        line
    }
}

/// Lines of these lengths, each of which `groups` groups share.
pub fn patterns(
    reduction: &Reduction,
    shape: &Shape,
    lengths: &[u64],
    groups: u64,
    pool: Pool,
    rng: &mut Random,
) -> Input {
    let seed = (pool.seed * pool.slots + rng.random_range(0..pool.slots)) as u32;
    let len = lengths.iter().copied().fold(1, u64::max);
    let drawer = Drawer { reduction, len, noisy: shape.elements() <= MAX_NOISY, seed };
    let varied = matches!(reduction.fused.eps, Eps::Varied(_));
    let eps = varied.then(|| pick(rng, &[USUAL_EPS, 1e-6, 1e-3, 0.25, 1.0]).to_bits());
    let style = match reduction.op.exponentiates() {
        true => drawer.logits(rng),
        false => {
            let used = reduction.fused.eps.of(&Input { eps, ..Sequence::flat(0).into() });
            drawer.values(used.filter(|_| reduction.op.is_weighted()), rng)
        }
    };
    let partner = |number: u8| {
        noise(reduction.element.scalar, seed + 1 + u32::from(number), &[0.5, -1.0, 1.0])
    };
    let pattern = |(turn, &len): (usize, &u64)| {
        let boundaries = Boundaries { size: len.max(1), wg: shape.wg.max(1), groups };
        let line = drawer.line(&style, boundaries, turn, rng);
        [line]
            .into_iter()
            .chain((0..reduction.fused.partners).map(partner))
            .collect::<smallvec::SmallVec<[_; 1]>>()
    };
    let mut input =
        Input { eps, ..Input::of_patterns(&lengths.iter().enumerate().map(pattern).collect_vec()) };
    patterns::set_phase(&mut input, shape.elements(), rng);
    if reduction.op.is_weighted() {
        input.phase = rng.random_range(0..PERIOD);
    }
    input
}
