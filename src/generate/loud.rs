//! Inputs for fused operators in which a few planted elements carry the result, so that losing,
//! doubling or adding one moves it by far more than rounding can.

use itertools::Itertools;
use rand::RngExt;

use super::pool::{Pool, set_phase};
use super::shapes::Boundaries;
use super::{Random, pick, places};
use crate::model::element::{Bits, Format, Scalar};
use crate::model::fused::{Eps, USUAL_EPS, noise};
use crate::model::input::{Input, PERIOD, Sequence};
use crate::model::operator::{Loud, Reduction};
use crate::model::shape::Shape;

/// A logit this far below the maximum is all but silent: there, 2^32 elements together weigh less than a thousandth of it.
const SILENT: f64 = 31.0;
/// Past these lengths, the rounding of a sum of equal terms would hide a mistake: the first is for a
/// line whose mean is about as large as its spread, the second for one whose mean is far larger.
const MAX_OFF_CENTRE: u64 = 1 << 10;
const MAX_FAR: u64 = 1 << 8;
/// Up to these lengths a line may lie so far from zero that a mean square keeps nothing of its
/// variance. A `reference` has the shorter limit, past which its tolerance would not cover the
/// rounding of a serial sum.
const MAX_REMOTE: u64 = 1 << 20;
const MAX_REMOTE_REFERRED: u64 = 1 << 16;
/// Past this many elements, all lines have one background, which can then stay on the device.
const MAX_UNLIKE: u64 = 1 << 24;
/// The fourth powers of these still fit an f32.
const SCALES: [i32; 4] = [-21, -10, 20, 30];
/// Past this many elements, lines share a flat background, which is quick to write.
const MAX_NOISY: u64 = 1 << 14;

fn format(scalar: Scalar) -> Format {
    scalar.format().expect("fused operators work on floats")
}

/// The size of a planted element.
fn loudness(reduction: &Reduction) -> f64 {
    let half = [reduction.acc, reduction.result].iter().any(|of| of.scalar == Scalar::F16);
    match reduction.op {
        // A user's function may exponentiate.
        op if op.is_user_defined() => 16.0,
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

/// Lines whose results each depend on one of `places`, and differ from one another.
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

/// Plain inputs for a shape that has elements: a loud element on each edge in turn, and then a line
/// in which every element counts.
pub fn plain(reduction: &Reduction, shape: &Shape) -> Vec<Input> {
    let (len, turns) = (shape.line_length(), places::turns(reduction, shape, 3));
    let edges =
        places::edges(len, shape.wg.max(1)).map(|at| tagged(reduction, &vec![at; turns], len));
    let (scalar, sign) =
        (reduction.element.scalar, if reduction.op.exponentiates() { -1.0 } else { 1.0 });
    let level = |line| {
        [Sequence::flat(scalar.of_float(sign))
            .with([(0, scalar.of_float(sign * (2 + line) as f64))])]
    };
    let audible =
        (len <= MAX_OFF_CENTRE).then(|| Input::of_patterns(&(0..turns).map(level).collect_vec()));
    // A lone element equals its mean, and sound kernels round that difference in many ways unless it is 0.
    let lone = (len == 1 && reduction.op.centres()).then(|| Sequence::flat(0).into());
    edges.chain(audible).chain(lone).collect()
}

/// The kind of values that a line has.
struct Style {
    base: Sequence,
    /// A planted element is `level` plus a multiple of `scale`.
    level: f64,
    scale: f64,
    multiples: &'static [f64],
}

const FALLING: &[f64] = &[0.0, -0.5, -1.0, -1.5, -0.25];
const SIGNED: &[f64] = &[1.0, -1.0, 0.75, -0.625, 1.25, 0.5, -1.5];
const RISING: &[f64] = &[1.0, 0.75, 1.25, 0.5, 1.5];
const WHOLE: &[f64] = &[1.0, -2.0, 3.0, -1.0, 2.0];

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

    /// Planted elements of about `scale` on a background of `level`.
    fn about(&self, level: f64, scale: f64, rng: &mut Random) -> Style {
        let rising = self.reduction.op.definition().loud == Some(Loud::OneSigned) || rng.random();
        Style {
            base: self.flat(level),
            level,
            scale,
            multiples: if rising { RISING } else { SIGNED },
        }
    }

    fn style(&self, eps: Option<f64>, rng: &mut Random) -> Style {
        let op = self.reduction.op;
        match op.definition().loud {
            Some(Loud::Every) if rng.random_ratio(2, 5) => self.logits(rng),
            Some(Loud::Every) => {
                let eps = eps.unwrap_or_else(|| pick(rng, &[USUAL_EPS.into(), 1e-6]));
                self.values(Some(eps), rng)
            }
            Some(Loud::Logits) => self.logits(rng),
            _ => self.values(eps.filter(|_| op.is_weighted()), rng),
        }
    }

    fn logits(&self, rng: &mut Random) -> Style {
        let Reduction { op, acc, infinities, fused, .. } = *self.reduction;
        // The exponential of this overflows, and that of its negative is lost.
        let beyond = f64::from(format(acc.scalar).max_exponent + 1).max(100.0);
        let level = match rng.random_range(0..10) {
            0..3 if fused.shifted && (acc.scalar.bytes() > 2 || op.is_user_defined()) => {
                beyond * pick(rng, &[1.0, -1.0, 1.0, 2.0, -2.0, 8.0])
            }
            0..2 if fused.shifted && !fused.acc_stated => beyond * pick(rng, &[1.0, -1.0]),
            0..3 if fused.shifted => pick(rng, &[12.0, -12.0]),
            _ => pick(rng, &[-1.0, -1.0, -4.0, 0.0, 3.0]),
        };
        let base = match rng.random_range(0..20) {
            0..3 if infinities => self.flat(f64::NEG_INFINITY),
            3 if fused.shifted || !op.is_user_defined() => self.flat(level.min(0.0) - 1e4),
            // Together the background weighs as much as a planted element, so parts of the line differ.
            4..8 => self.flat(level - (self.len as f64).ln().round()),
            8..11 if self.noisy && level.abs() < 8.0 && self.len <= 64 => {
                self.noise(&[-4.0, -2.0, -0.5, 1.0])
            }
            8..10 if self.noisy && level.abs() < 8.0 => self.noise(&[-16.0, -32.0]),
            _ => self.flat(level - SILENT),
        };
        Style { base, level, scale: 1.0, multiples: FALLING }
    }

    /// A line whose variance is below the last place of its mean square. Its level is a power of
    /// two and its plants are coarse, so that sums of it are nearly exact in any order.
    fn remote(&self, rng: &mut Random) -> Style {
        let Reduction { element, acc, .. } = *self.reduction;
        let (own, wide) = (format(element.scalar), format(acc.scalar).precision.max(24));
        let plant = (self.len.ilog2() as i32 + 1) / 2;
        let exponent = (wide / 2 + rng.random_range(1..=2))
            .min(plant + own.precision - 1)
            .min(own.max_exponent - 1);
        let level = 2f64.powi(exponent) * pick(rng, &[1.0, -1.0]);
        Style { base: self.flat(level), level, scale: 2f64.powi(plant), multiples: WHOLE }
    }

    fn values(&self, eps: Option<f64>, rng: &mut Random) -> Style {
        let Reduction { op, element, acc, result, fused, .. } = *self.reduction;
        let (own, wide, len) = (format(element.scalar), format(acc.scalar), self.len as f64);
        let referred = op.is_user_defined();
        let roomy = [element, acc, result].iter().all(|of| of.scalar != Scalar::F16);
        let remote = match op {
            _ if !fused.shifted || acc.scalar.bytes() == 2 && fused.acc_stated => false,
            _ if referred => self.len <= MAX_REMOTE_REFERRED,
            _ => op.centres() && acc.scalar != Scalar::F16 && self.len <= MAX_REMOTE,
        };
        match (rng.random_range(0..26), eps) {
            (0..2, _) if referred && fused.shifted && self.len <= MAX_OFF_CENTRE => {
                self.about(pick(rng, &[96.0, -128.0]), 8.0, rng)
            }
            (0..2, _) if op.centres() && fused.shifted && self.len <= MAX_FAR => {
                // Its square has no bits left for the spread.
                let exponent = wide.precision / 2 + rng.random_range(-2..=1);
                let level =
                    2f64.powi(exponent.min(own.precision - 1).min(own.max_exponent / 2 - 3));
                self.about(level * pick(rng, &[1.0, -1.0]), 2.0 * len.sqrt().round(), rng)
            }
            (0..4, _) if remote => self.remote(rng),
            (0..4, _)
                if op.may_rescale() && fused.rescales && own.max_exponent >= wide.max_exponent =>
            {
                let exponent = own.max_exponent / 2 + rng.random_range(1..own.max_exponent / 3);
                self.about(0.0, 2f64.powi(pick(rng, &[1, -1]) * exponent), rng)
            }
            // On this background, a zero that a kernel adds by mistake stands out too.
            (4..8, _)
                if self.len <= if fused.shifted || !op.centres() { MAX_OFF_CENTRE } else { 16 } =>
            {
                match pick(rng, &[1.0, -1.0, 2.0]) {
                    ..0.0 if referred => self.about(-16.0, 10.0, rng),
                    level => self.about(level, level * len.powf(0.25).round(), rng),
                }
            }
            (8..11, Some(eps)) => {
                let share = pick(rng, &[0.25, 0.5, 0.5, 1.0, 1.0]);
                self.about(0.0, share * (eps.max(1e-7) * len).sqrt(), rng)
            }
            (11..15, _) if self.noisy => {
                let scale = (2.0 * len.sqrt()).min(loudness(self.reduction));
                // A logarithm or a root has results for positive lines only.
                match referred && rng.random_ratio(1, 3) {
                    true => Style {
                        base: self.noise(&[0.25, 0.5]),
                        level: 0.0,
                        scale: 0.5,
                        multiples: RISING,
                    },
                    false => Style {
                        base: self.noise(&[0.5, -0.5, 1.0, -0.25]),
                        ..self.about(0.0, scale, rng)
                    },
                }
            }
            (15, _) => self.about(0.0, 0.0, rng),
            (16..19, _) if roomy => {
                // An unknown `eps` would decide the result of a tiny line.
                let least = if op.is_weighted() && eps.is_none() { 2 } else { 0 };
                let most = if referred && !fused.shifted { 2 } else { SCALES.len() };
                self.about(0.0, 2f64.powi(pick(rng, &SCALES[least..most])), rng)
            }
            (19..22, _) if referred && fused.shifted => {
                self.about(0.0, pick(rng, &[128.0, 1024.0]), rng)
            }
            // A function in pieces may be wrong only near a threshold, which may lie anywhere.
            (22..24, _) if referred && fused.shifted && self.len <= MAX_OFF_CENTRE => {
                let unit = 2f64.powi(rng.random_range(-6..=0)) * pick(rng, &[1.0, -1.0]);
                self.about(unit * f64::from(rng.random_range(16..32)), 4.0 * unit, rng)
            }
            _ => self.about(0.0, loudness(self.reduction) / pick(rng, &[1.0, 1.0, 2.0, 4.0]), rng),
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
        // More planted elements try more places at once, but each is then a smaller part of the result.
        let most =
            if scalar.bytes() > 2 && self.reduction.result.scalar.bytes() > 2 { 6 } else { 3 };
        if style.multiples == FALLING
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
        if self.reduction.nan.is_some() && rng.random_ratio(1, 40) {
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
    let used = reduction.fused.eps.of(&Input { eps, ..Sequence::flat(0).into() });
    // Lines at very different levels show when one leaks into another. A reference gets more such
    // cases, since it has no result for some kinds of line.
    let thirds = if reduction.op.is_user_defined() { 2 } else { 1 };
    let unlike = shape.elements() <= MAX_UNLIKE && rng.random_ratio(thirds, 3);
    let mut style = drawer.style(used, rng);
    let partner = |number: u8| {
        noise(reduction.element.scalar, seed + 1 + u32::from(number), &[0.5, -1.0, 1.0])
    };
    let pattern = |(turn, &len): (usize, &u64)| {
        let boundaries = Boundaries { size: len.max(1), wg: shape.wg.max(1), groups };
        if unlike && turn > 0 {
            style = drawer.style(used, rng);
        }
        let line = drawer.line(&style, boundaries, turn, rng);
        [line]
            .into_iter()
            .chain((0..reduction.fused.partners).map(partner))
            .collect::<smallvec::SmallVec<[_; 1]>>()
    };
    let mut input =
        Input { eps, ..Input::of_patterns(&lengths.iter().enumerate().map(pattern).collect_vec()) };
    set_phase(&mut input, shape.elements(), rng);
    if reduction.op.is_weighted() {
        input.phase = rng.random_range(0..PERIOD);
    }
    input
}
