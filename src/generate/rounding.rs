//! Draws lines whose partial results round at every step, so that the result shows the order.
//!
//! A result in 16 bits hides all but large differences in a wider sum. So most lines either cancel,
//! which leaves little but the errors, or have many terms that are lost or kept as a whole.

use rand::RngExt;

use super::random::{Random, log_uniform, pick};
use crate::model::element::Scalar;
use crate::model::input::{Base, Noise, Sequence};
use crate::model::operator::{Finish, Fold, Map, Reduction};

/// A runtime keeps the tables of noise that it has made, so their seeds are few.
const SEEDS: u32 = 16;

/// A function and its inverse.
type Inverses = (fn(f64) -> f64, fn(f64) -> f64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    /// Noise of several magnitudes.
    Dense,
    /// Noise, with opposite values that are large enough to round the sums that they are in.
    Cancelling,
    /// One large term, and others of less than half its last place, once the map has been applied.
    Crumbs(Map),
    /// Ones, and a few values near one.
    Factors,
}

impl Style {
    pub fn draw(reduction: &Reduction, rng: &mut Random) -> Self {
        use Style::{Cancelling, Crumbs, Dense, Factors};
        let (op, is_narrow) = (reduction.op, reduction.result.bytes() < 4);
        let telling = match (op.fold(), op.map()) {
            _ if op.is_user_defined() => {
                pick(rng, &[Cancelling, Cancelling, Crumbs(Map::Square), Crumbs(Map::Exponential)])
            }
            (Fold::Multiply, _) => return Factors,
            (Fold::Add, Map::Same | Map::TimesPartner) => Cancelling,
            (Fold::Add, Map::SquaredDeviation) => pick(rng, &[Cancelling, Crumbs(Map::Square)]),
            (Fold::Add, map @ (Map::Square | Map::Magnitude | Map::Exponential)) => Crumbs(map),
            _ => Dense,
        };
        if rng.random_ratio(1, if is_narrow { 6 } else { 2 }) { Dense } else { telling }
    }
}

pub struct Line<'a> {
    pub reduction: &'a Reduction,
    /// The type of the sequence, and the one that must hold its values.
    pub scalar: Scalar,
    pub narrowest: Scalar,
    pub len: u64,
}

impl Line<'_> {
    /// Values from each of `around` up to `1 + 2^-closeness` times it.
    fn noise(&self, around: &[f64], closeness: u32, rng: &mut Random) -> Sequence {
        let mask = self.scalar.format().map_or(3, |format| format.fraction_mask() >> closeness);
        let palette = around.iter().map(|&value| self.scalar.of_float(value)).collect();
        let mask = if self.scalar == Scalar::Bool { 1 } else { mask };
        Base::Noise(Noise { seed: rng.random_range(0..SEEDS), mask, palette }).into()
    }

    fn held(&self, value: f64) -> f64 {
        self.narrowest.float(self.narrowest.of_float(value))
    }

    fn plant(&self, line: &mut Sequence, at: u64, value: f64) {
        line.plant(at % self.len, self.scalar.of_float(self.held(value)));
    }

    /// The bits of precision that the sums are taken to have. A function may use more than it says.
    fn precision(&self, rng: &mut Random) -> i32 {
        let stated = self.reduction.acc.scalar.format().map_or(24, |format| format.precision);
        let has_range = self.narrowest != Scalar::F16;
        if rng.random_ratio(1, 8) && has_range { 53 } else { pick(rng, &[stated, stated.max(24)]) }
    }

    /// A line that `draw`'s is multiplied with. Beside one that cancels, it must keep that so.
    pub fn partner(&self, style: Style, rng: &mut Random) -> Sequence {
        match style {
            Style::Cancelling => Sequence::flat(self.scalar.of_float(pick(rng, &[1.0, 1.5]))),
            _ => self.noise(&[1.0, -1.0, 0.5], 0, rng),
        }
    }

    pub fn draw(&self, style: Style, rng: &mut Random) -> Sequence {
        match style {
            _ if !self.narrowest.is_float() => self.noise(&[0.0], 0, rng),
            Style::Cancelling if !self.narrowest.is_fp8() => self.cancelling(rng),
            Style::Crumbs(map) if !self.narrowest.is_fp8() => self.crumbs(map, rng),
            Style::Factors => {
                let mut line = Sequence::flat(self.scalar.of_float(1.0));
                for _ in 0..24 {
                    self.plant(&mut line, rng.random(), rng.random_range(0.8..1.25));
                }
                line
            }
            _ => self.noise(&[1.0, -1.0, 0.25, -0.25, 0.0078125, -0.0078125], 0, rng),
        }
    }

    fn cancelling(&self, rng: &mut Random) -> Sequence {
        let small = if self.narrowest == Scalar::F16 { 2f64.powi(-11) } else { 1.0 };
        let mut line = self.noise(&[small, -small, small / 4.0, -small / 4.0], 0, rng);
        let typical = small * ((self.len as f64).sqrt() / 16.0).max(0.5);
        let most = self.narrowest.float(self.narrowest.highest()) / 4.0;
        for _ in 0..rng.random_range(1..=3).min(self.len / 3) {
            let large = typical * 2f64.powi(self.precision(rng) - 2) * rng.random_range(1.0..4.0);
            let places = [(); 2].map(|()| rng.random_range(0..self.len));
            let is_taken = |at: &u64| line.plants(self.len).iter().any(|plant| plant.0 == *at);
            if places[0] != places[1] && !places.iter().any(is_taken) {
                self.plant(&mut line, places[0], large.min(most));
                self.plant(&mut line, places[1], -large.min(most));
            }
        }
        line
    }

    fn crumbs(&self, map: Map, rng: &mut Random) -> Sequence {
        // What the map makes of a value, and the value that gives a term.
        let (term, root): Inverses = match map {
            Map::Square => (|x| x * x, f64::sqrt),
            Map::Exponential => (f64::exp, f64::ln),
            _ => (|x| x, |x| x),
        };
        let scale = if map == Map::Exponential { 1.0 } else { 4096.0 };
        let last_place = scale * 2f64.powi(1 - self.precision(rng));
        let crumb = self.held(root(last_place * rng.random_range(0.3..0.45)));
        let (first, op) = (rng.random_range(0..self.len), self.reduction.op);
        let Some(halfway) = self.halfway(scale, rng).filter(|_| self.len > 8 && op.map() == map)
        else {
            let mut line = self.noise(&[crumb], if map == Map::Exponential { 5 } else { 3 }, rng);
            // Each value of its own has a result that may lie at the edge between two roundings.
            for _ in 0..(self.len / 8).min(16) {
                self.plant(&mut line, rng.random(), root(scale * rng.random_range(1e-3..0.03)));
            }
            self.plant(&mut line, first, root(scale * rng.random_range(1.0..1.4)));
            return line;
        };
        // The total passes the edge between two results only if few enough of the crumbs are lost.
        let lost = log_uniform(rng, 1, self.len / 2) as f64 * term(crumb);
        let mut left = halfway + lost - (self.len - 5) as f64 * term(crumb);
        let mut line = Sequence::flat(self.scalar.of_float(crumb));
        for at in first..first + 5 {
            let below = self.narrowest.enclosing(root(left.max(term(crumb))));
            let value =
                below.map(|bits| self.narrowest.float(bits)).into_iter().fold(f64::MAX, f64::min);
            self.plant(&mut line, at, value);
            left -= term(value);
        }
        line
    }

    /// A total a little over `scale` whose result lies halfway between two that a 16-bit type holds.
    fn halfway(&self, scale: f64, rng: &mut Random) -> Option<f64> {
        let result = Some(self.reduction.result.scalar).filter(|it| it.bytes() == 2)?;
        let (finish, total): Inverses = match self.reduction.op.finish() {
            Finish::Total => (|x| x, |x| x),
            Finish::Root => (f64::sqrt, |x| x * x),
            Finish::Log => (f64::ln, f64::exp),
            _ => return None,
        };
        let ends = result.enclosing(finish(scale * rng.random_range(1.3..1.9)));
        Some(total((result.float(ends[0]) + result.float(ends[1])) / 2.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generate::random::seeded;
    use crate::model::operator::Operator;

    /// The share of lines whose result differs between 16 and 64 strided parts.
    fn share(op: Operator, scalar: Scalar) -> f64 {
        let all = crate::spec::load("lib/torch-rows").unwrap();
        let reduction = all.find_reduction(scalar.into(), op).unwrap();
        let differs = |&seed: &u64| {
            let (rng, len) = (&mut seeded([seed]), 4096);
            let line = Line { reduction, scalar, narrowest: scalar, len };
            let line = line.draw(Style::draw(reduction, rng), rng);
            let term = |at| {
                (scalar.float(line.at(scalar, 0, at)) as f32)
                    .powi(1 + i32::from(op == Operator::Norm))
            };
            let result = |parts: u64| {
                let part = |first| (first..len).step_by(parts as usize).map(term).sum::<f32>();
                let total: f32 = (0..parts).map(part).sum();
                scalar.of_float(f64::from(if op == Operator::Norm { total.sqrt() } else { total }))
            };
            result(16) != result(64)
        };
        (0..200).filter(differs).count() as f64 / 200.0
    }

    #[test]
    fn another_order_shows_in_a_result_of_16_bits() {
        for scalar in [Scalar::Bf16, Scalar::F16, Scalar::F32] {
            assert!(
                share(Operator::Sum, scalar) > 0.6,
                "{scalar} {}",
                share(Operator::Sum, scalar)
            );
            assert!(
                share(Operator::Norm, scalar) > 0.1,
                "{scalar} {}",
                share(Operator::Norm, scalar)
            );
        }
    }
}
