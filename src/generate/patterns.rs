//! Draws inputs whose result can be checked soundly, most of them exactly, in any order of evaluation.

use itertools::Itertools;
use rand::RngExt;
use smallvec::smallvec;

use super::pool::{Pool, set_phase};
use super::shapes::Boundaries;
use super::{Random, log_uniform, pick, plain, seeded, values};
use crate::model::element::{Bits, Scalar};
use crate::model::input::{Base, Comb, Input, Noise, Sequence};
use crate::model::operator::{Fold, NanPolicy, Reduction};

/// The kind of values that a line gets.
#[derive(Clone, Copy)]
pub struct Style {
    /// A number below 100, which each operator reads in its own way.
    pub pattern: u32,
    pub slot: u64,
    /// Whether the base may be noise. Without it, a scan has a closed form and a fill serves all lines.
    pub noisy: bool,
}

impl Style {
    pub fn draw(pool: Pool, noisy: bool, rng: &mut Random) -> Self {
        Self { pattern: rng.random_range(0..100), slot: rng.random_range(0..pool.slots), noisy }
    }
}

/// Draws one sequence. Its base comes from `shared`, and its planted elements from `rng`.
struct Draw<'a> {
    reduction: &'a Reduction,
    scalar: Scalar,
    shape: Boundaries,
    rng: &'a mut Random,
    shared: Random,
    noisy: bool,
}

/// The input of one array that has one total.
pub fn input(reduction: &Reduction, shape: Boundaries, pool: Pool, rng: &mut Random) -> Input {
    if shape.size == 0 {
        return Sequence::flat(reduction.neutral()).into();
    }
    let mut input = line(reduction, shape, pool, Style::draw(pool, true, rng), rng);
    set_phase(&mut input, shape.size, rng);
    input
}

/// The sequences of a line that is not empty.
pub fn line(
    reduction: &Reduction,
    shape: Boundaries,
    pool: Pool,
    Style { pattern, slot, noisy }: Style,
    rng: &mut Random,
) -> Input {
    let scalar = reduction.element.scalar;
    let mut input = Input::of_line(smallvec![]);
    for lane in 0..reduction.element.lanes {
        let shared = seeded([pool.seed, slot, lane.into()]);
        input.streams.push(Draw { reduction, scalar, shape, rng, shared, noisy }.stream(pattern));
    }
    if reduction.op.operands() == 2 {
        let style = if noisy { rng.random_range(0..4) } else { 0 };
        let partners: Vec<_> =
            input.streams.iter().map(|stream| partner(stream, scalar, style)).collect();
        let combed = input.streams.iter().any(|stream| matches!(stream.base, Base::Comb(_)));
        input
            .streams
            .insert_many(if !combed && rng.random() { 0 } else { input.streams.len() }, partners);
    }
    input
}

/// A second operand whose products with `first` are no larger than the squares of `first`.
fn partner(first: &Sequence, scalar: Scalar, style: u32) -> Sequence {
    let mut second = first.clone();
    match &mut second.base {
        Base::Comb(_) => return Sequence::flat(scalar.of_integer(1)),
        _ if style == 0 => return Sequence::flat(scalar.of_integer(1)),
        _ if style == 1 && scalar.has_negatives() => {
            let palette = smallvec![scalar.of_integer(1), scalar.of_integer(-1)];
            return Base::Noise(Noise { seed: 1, mask: 0, palette }).into();
        }
        Base::Noise(noise) => noise.seed ^= 1,
        Base::Flat(_) | Base::Ramp { .. } => {}
    }
    second
}

impl Draw<'_> {
    fn stream(&mut self, pattern: u32) -> Sequence {
        let mut stream = match self.reduction.op.fold() {
            Fold::Add if self.reduction.op.weighs_elements() => self.sum(pattern),
            Fold::Add => self.count(pattern),
            Fold::Multiply => self.product(pattern),
            Fold::Min | Fold::Max => self.extreme(pattern),
            Fold::And | Fold::Or | Fold::Xor => self.bitwise(pattern),
            Fold::Compose => {
                // Odd multipliers lose nothing, so every element and its place show in the result.
                let odd = self.reduction.neutral();
                let mask = self.scalar.mask() ^ odd;
                match self.noisy {
                    true => self.noise([odd], mask),
                    false => {
                        self.plants(Sequence::flat(odd), 8, |rng| odd ^ rng.random::<u64>() & mask)
                    }
                }
            }
        };
        let keeps_one = self.shape.size > 2 || self.reduction.nan == Some(NanPolicy::Propagate);
        // A NaN could take the place of the one normal number among subnormals.
        let tiny = pattern == 93 && self.reduction.op.direction().is_some();
        // A NaN could also make a count one more than its type holds.
        let full =
            !self.reduction.op.weighs_elements() && self.shape.size > plain::room(self.reduction);
        if self.scalar.is_float()
            && self.reduction.nan.is_some()
            && keeps_one
            && !tiny
            && !full
            && self.rng.random_ratio(1, 4)
        {
            for _ in 0..self.rng.random_range(1..=2) {
                let sign = pick(self.rng, &[0, 0, self.scalar.sign_bit()]);
                stream.plant(self.spot(), self.scalar.of_float(f64::NAN) | sign);
            }
        }
        stream
    }

    fn spot(&mut self) -> u64 {
        self.shape.spot(self.rng)
    }

    fn noise(&mut self, palette: impl IntoIterator<Item = Bits>, mask: Bits) -> Sequence {
        let seed = self.shared.random::<u16>().into();
        Base::Noise(Noise { seed, mask, palette: palette.into_iter().collect() }).into()
    }

    fn plants(
        &mut self,
        mut stream: Sequence,
        count: u64,
        mut value: impl FnMut(&mut Random) -> Bits,
    ) -> Sequence {
        let count = count.min(self.shape.size);
        stream.reserve(count as usize);
        for _ in 0..count {
            stream.plant(self.spot(), value(self.rng));
        }
        stream
    }

    /// The largest magnitude that each of `count` elements may have, if their sum is to stay exact.
    fn largest(&self, count: u64) -> u64 {
        let each = plain::room(self.reduction) / count;
        let own =
            self.scalar.format().map_or(self.scalar.highest(), |format| 1 << format.precision);
        match self.reduction.op {
            op if op.keeps_elements() => each.min(own),
            _ if self.scalar.is_float() => each.min(own).isqrt(),
            _ => each.isqrt().min(own),
        }
    }

    fn sum(&mut self, pattern: u32) -> Sequence {
        let (scalar, acc, size) = (self.scalar, self.reduction.acc.scalar, self.shape.size);
        let dense = self.largest(size);
        let signs = if scalar.has_negatives() { self.shared.random_range(0..4) } else { 0 };
        let signed = move |value: u64, turn: u64| {
            let negative = signs == 3 || signs == 2 && turn % 2 == 1;
            scalar.of_integer(if negative { -i128::from(value) } else { value.into() })
        };
        let precision = acc.format().map_or(0, |format| format.precision);
        let tiny = pattern == 68 && self.shared.random();
        match pattern {
            12..26 | 40..46 | 78..86 if self.narrows() && self.largest(8) > 1 => self.cancelling(),
            0..12 if dense > 0 => Sequence::flat(scalar.of_integer(1)),
            12..52 if dense > 0 && !self.noisy => {
                Sequence::flat(signed(dense.min(u64::from(pattern) % 3 + 1), 0))
            }
            12..40 if dense > 0 => {
                // Rounded down to a few values, so that few tables are needed.
                let top = if pattern < 28 {
                    dense.min(7)
                } else {
                    u64::MAX >> dense.leading_zeros() >> 1
                }
                .max(1);
                let sizes = [top, top.div_ceil(2), top - top / 4, top.div_ceil(5)];
                self.noise((0..).zip(sizes).map(|(turn, size)| signed(size, turn)), 0)
            }
            40..46 if self.noisy && !acc.has_negatives() && !scalar.is_float() => {
                self.noise([0], scalar.mask())
            }
            40..52
                if self.noisy
                    && scalar.is_float()
                    && size * u64::from(self.reduction.element.lanes) < 1 << (precision - 5) =>
            {
                // Several binades near 1, or one of any magnitude.
                let fraction = scalar.format().map_or(0, |format| format.fraction_mask());
                let roomy = self.reduction.op.keeps_elements()
                    && scalar != Scalar::F16
                    && acc != Scalar::F16;
                let shift =
                    if roomy && pattern >= 46 { self.shared.random_range(-30..60) } else { 0 };
                let sign = if signs >= 2 { scalar.sign_bit() } else { 0 };
                self.noise(
                    [-2, -1, 0, 1].map(|e| scalar.of_float(2f64.powi(e + shift))),
                    fraction | sign,
                )
            }
            52..60
                if self.reduction.op.keeps_elements()
                    && acc.holds(scalar)
                    && self.reduction.acc.lanes == self.reduction.element.lanes =>
            {
                self.plants(Sequence::flat(0), 1, |rng| values::any(rng, scalar))
            }
            60..66 if self.largest(2 * size) > 0 => {
                // One term that takes half the width, beside ones that need the rest of it.
                let top = self.largest(2);
                self.plants(Sequence::flat(scalar.of_integer(1)), 1, |rng| {
                    signed(top - rng.random_range(0..=top / 4), 0)
                })
            }
            66..68
                if scalar.is_float()
                    && self.reduction.infinities
                    && self.reduction.acc.lanes == self.reduction.element.lanes =>
            {
                let base = scalar.of_integer(dense.min(1).into());
                self.plants(Sequence::flat(base), 1, |rng| {
                    scalar.of_float(pick(rng, &[f64::INFINITY, f64::NEG_INFINITY]))
                })
            }
            68 if self.noisy && scalar.is_float() && self.reduction.op.keeps_elements() && tiny => {
                // Beside a normal number they may be flushed, but must not spoil it.
                let normal = if self.reduction.subnormals { 0 } else { scalar.of_integer(1) };
                let (at, stream) = (
                    self.spot(),
                    self.plants(Sequence::flat(0), 3, |rng| values::subnormal(rng, scalar)),
                );
                stream.with((normal != 0).then_some((at, normal)))
            }
            68 => Sequence::flat(if scalar.is_float() {
                pick(self.rng, &[0, scalar.sign_bit()])
            } else {
                0
            }),
            // A line that is too long for a dense sum to be exact gets a comb in place of those patterns.
            0..40 | 69..78 => self.comb(0, scalar.of_integer(1)),
            _ => {
                let count = log_uniform(self.rng, 1, 16);
                let top = self.largest(count).max(1);
                let top = if self.rng.random() { top } else { top.min(9) };
                self.plants(Sequence::flat(0), count, |rng| {
                    signed(rng.random_range(top.div_ceil(4)..=top), rng.random())
                })
            }
        }
    }

    /// Whether a sum is rounded to a type that could not have accumulated it.
    fn narrows(&self) -> bool {
        let Reduction { op, acc, result, .. } = *self.reduction;
        op.keeps_elements() && self.scalar.has_negatives() && !result.scalar.holds(acc.scalar)
    }

    /// Large terms that cancel, among small ones. The total is small and exact, unless a partial sum
    /// is kept in the result's type, where it overflows or swallows the small terms.
    fn cancelling(&mut self) -> Sequence {
        let scalar = self.scalar;
        let limit = (plain::room(self.reduction) / 4).min(scalar.float(scalar.highest()) as u64);
        let large = i128::from(1u64 << limit.ilog2());
        let ones = self.shape.size <= 64 && self.rng.random();
        let stream = Sequence::flat(scalar.of_integer(ones.into()));
        let mut stream = self.plants(stream, 4, |rng| scalar.of_integer(rng.random_range(1..4)));
        let apart =
            pick(self.rng, &[1, 1, self.shape.wg, self.shape.wg.div_ceil(2), self.shape.size / 2]);
        let [first, second] = [self.spot(), self.spot()];
        let places = [first, second, first + apart, second + apart].map(|at| at % self.shape.size);
        for pair in places.into_iter().unique().collect_vec().chunks_exact(2) {
            stream.plant(pair[0], scalar.of_integer(large));
            stream.plant(pair[1], scalar.of_integer(-large));
        }
        stream
    }

    /// The same work-item's element in as many groups as the sum has room for, or one unbroken run.
    fn comb(&mut self, rest: Bits, tooth: Bits) -> Sequence {
        let step = if self.rng.random_ratio(1, 6) { 1 } else { self.shape.chunk(self.rng) };
        let lane = Boundaries::lane(self.rng, step).min(self.shape.size - 1);
        let places = (self.shape.size - lane).div_ceil(step);
        let count = places.min(plain::room(self.reduction)).min(1 << 22);
        let window = self.rng.random_range(0..places.div_ceil(count)) * count;
        let skipped = pick(self.rng, &[0, places, window, window, window]).min(places - count);
        Base::Comb(Comb { rest, tooth, first: lane + skipped * step, step, count }).into()
    }

    fn count(&mut self, pattern: u32) -> Sequence {
        let scalar = self.scalar;
        let fits = self.shape.size <= plain::room(self.reduction);
        let some = |rng: &mut Random| values::any(rng, scalar);
        let zero = if scalar.is_float() && self.shared.random() { scalar.sign_bit() } else { 0 };
        let [a, b, c] = [(); 3].map(|()| some(&mut self.shared));
        match pattern {
            0..20 if fits => Sequence::flat(scalar.of_integer(1)),
            20..60 if fits && self.noisy => self.noise([zero, a, b, c], 0),
            0..75 => self.comb(zero, a),
            _ => self.plants(Sequence::flat(zero), 8, some),
        }
    }

    fn product(&mut self, pattern: u32) -> Sequence {
        let (scalar, acc) = (self.scalar, self.reduction.acc.scalar);
        let [one, minus_one] = [1, -1].map(|value| scalar.of_integer(value));
        if self.noisy && !acc.has_negatives() && pattern < 60 {
            return self.noise([1], scalar.mask() ^ 1);
        }
        let lanes = u64::from(self.reduction.element.lanes / self.reduction.acc.lanes);
        let narrowest =
            [scalar, acc].iter().filter_map(|of| of.format()).min_by_key(|format| format.precision);
        if let Some(format) = narrowest.filter(|_| {
            self.noisy && scalar.is_float() && pattern >= 90 && self.shape.size * lanes <= 8
        }) {
            return self.noise(
                [one, scalar.of_float(0.5)],
                format.fraction_mask() & scalar.format().map_or(0, |own| own.fraction_mask()),
            );
        }
        let base = match pattern % 3 {
            _ if !self.noisy => Sequence::flat(one),
            1 if scalar.has_negatives() => self.noise([one, minus_one], 0),
            2 if scalar.has_negatives() => Sequence::flat(minus_one),
            _ => Sequence::flat(one),
        };
        // The factors share the bits that a product may have and stay exact.
        let bits =
            narrowest.map_or(acc.width() - 2, |format| format.precision as u32 - 1) / lanes as u32;
        let count = self.rng.random_range(1..=bits.clamp(1, 6));
        let top = (1u64 << (bits / count)).min(if scalar.is_float() {
            u64::MAX
        } else {
            scalar.highest()
        });
        self.plants(base, count.into(), |rng| match rng.random_range(0..24) {
            0 => 0,
            1..6 if scalar.is_float() => scalar.of_float(0.5),
            _ => scalar.of_integer(log_uniform(rng, top.min(2), top).into()),
        })
    }

    fn extreme(&mut self, pattern: u32) -> Sequence {
        let (scalar, direction) = (self.scalar, self.reduction.op.direction().unwrap_or(1));
        let beats = |a: Bits, b: Bits| direction * scalar.rank(a) > direction * scalar.rank(b);
        let worst = self.reduction.neutral();
        let centre = values::any(&mut self.shared, scalar);
        // Noise stays within one binade, or keeps an integer's leading bits.
        let free = match scalar.format() {
            Some(format) if scalar.float(centre) != 0.0 => format.fraction_mask(),
            Some(_) => 0,
            None => (scalar.integer(centre).unsigned_abs() as u64)
                .checked_ilog2()
                .map_or(0, |bits| (1 << bits) - 1),
        };
        let mask = free >> self.shared.random_range(0..8) & scalar.highest();
        let mirror = if scalar.has_negatives() {
            centre ^ if scalar.is_float() { scalar.sign_bit() } else { scalar.mask() }
        } else {
            centre
        };
        let (base, ends) = match pattern {
            0..10 => {
                (plain::background(self.reduction).into(), [plain::background(self.reduction); 2])
            }
            10..30 => (Some(centre), [centre; 2]),
            30..80 | 96.. if !self.noisy => (Some(centre), [centre; 2]),
            30..55 => (None, [centre; 2]),
            55..80 => (None, [centre, mirror]),
            80..86 => (Some(worst), [worst; 2]),
            86..89 => return Sequence::flat(worst),
            93 if scalar.is_float() => {
                let stream =
                    self.plants(Sequence::flat(0), 3, |rng| values::subnormal(rng, scalar));
                let winner =
                    values::beyond(scalar, 0, direction).filter(|_| !self.reduction.subnormals);
                let at = self.spot();
                return stream.with(winner.map(|winner| (at, winner)));
            }
            89..94 if scalar.is_float() => {
                let zeros = [0, scalar.sign_bit()];
                let stream = Sequence::flat(pick(
                    self.rng,
                    &[zeros[1], zeros[1], zeros[0], scalar.of_float(-direction as f64)],
                ));
                let count = self.rng.random_range(0..3);
                return self.plants(stream, count, |rng| pick(rng, &zeros));
            }
            89..96 => return Sequence::flat(centre),
            _ => return self.noise([centre, mirror], mask),
        };
        let spread = if base.is_some() { 0 } else { mask };
        let edges = ends.into_iter().flat_map(|end| [end | spread, end & !spread]);
        let best = edges.reduce(|a, b| if beats(b, a) { b } else { a }).unwrap_or(centre);
        let mut stream = base.map_or_else(|| self.noise(ends, mask), Sequence::flat);
        let next = if scalar.float(best).is_infinite() {
            Some(best - 1)
        } else {
            values::beyond(scalar, best, direction)
        };
        let far = (0..3).map(|_| values::any(self.rng, scalar)).find(|&value| beats(value, best));
        let winner = match self.rng.random_range(0..20) {
            0 if scalar.is_float() && self.reduction.infinities => {
                Some(scalar.of_float(direction as f64 * f64::INFINITY))
            }
            0..6 => next,
            _ => far.or(next),
        };
        let Some(winner) = winner else { return stream };
        if let Some(second) =
            next.filter(|&next| beats(winner, next) && self.rng.random_ratio(1, 3))
        {
            stream.plant(self.spot(), second);
        }
        let at = self.spot();
        stream.plant(at, winner);
        // A tie hides a lost winner, so only the operators that must break ties get many.
        while self.reduction.op.is_arg() && self.rng.random_ratio(1, 4) {
            let apart = pick(
                self.rng,
                &[
                    1,
                    2,
                    32,
                    self.shape.wg.div_ceil(2),
                    self.shape.wg,
                    self.shape.wg * self.shape.groups,
                ],
            );
            let spot = self.spot();
            stream
                .plant(at.checked_sub(apart).filter(|_| self.rng.random()).unwrap_or(spot), winner);
        }
        stream
    }

    fn bitwise(&mut self, pattern: u32) -> Sequence {
        let (scalar, neutral) = (self.scalar, self.reduction.neutral());
        let width = scalar.mask().count_ones();
        if self.noisy && pattern < if self.reduction.op.fold() == Fold::Xor { 60 } else { 10 } {
            return self.noise([0], scalar.mask());
        }
        // Each bit differs in one element only, so that losing any of those elements shows.
        let count = if pattern >= 95 { 0 } else { width.min(12) };
        let mut bit = self.rng.random_range(0..width);
        self.plants(Sequence::flat(neutral), count.into(), |_| {
            bit = (bit + 5) % width;
            neutral ^ 1 << bit
        })
    }
}
