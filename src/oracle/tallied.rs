//! Concludes from a tally which results a legal order of evaluation can give.

use smallvec::smallvec;

use super::dyadic::Dyadic;
use super::expected::{
    Expected, ONLY_NAN, OVERFLOWS, Position, RULED_OUT_INFINITY, TOO_LOOSE, Unsound, drift, exactly,
};
use super::tally::{Body, Tally, seen};
use crate::model::element::{Bits, Format};
use crate::model::operator::{NanPolicy, Reduction, Ties};
use crate::model::outcome::Traits;

const STALLS: Unsound =
    "a sum of this many terms may stall in the accumulator, where they round away";

impl Tally {
    fn has(&self, kinds: u16) -> bool {
        self.seen & kinds != 0
    }

    fn gives_nan(&self, reduction: &Reduction) -> bool {
        self.nans.is_some()
            && reduction.nan == Some(NanPolicy::Propagate)
            && reduction.op.weighs_elements()
    }

    pub fn expected(&self, reduction: &Reduction) -> Result<Expected, Unsound> {
        let acc = reduction.acc.scalar;
        if self.nans.is_some() && reduction.nan.is_none() {
            return Err(ONLY_NAN);
        } else if self.has(seen::INFINITY) && !reduction.infinities {
            return Err(RULED_OUT_INFINITY);
        } else if self.has(seen::OUT_OF_RANGE) {
            return Err("a product of two elements leaves the range of their type");
        } else if self.gives_nan(reduction) {
            return Ok(Expected::Float(smallvec![f64::NAN]));
        }
        match (&self.body, acc.format()) {
            (Body::Empty, None) => Ok(Expected::Integer(reduction.identity())),
            (Body::Empty, Some(_)) if reduction.op.adds() && self.len == 0 => Ok(exactly(0.0)),
            (Body::Empty, Some(_)) if self.len == 0 => {
                let starts = [reduction.identity(), reduction.op.identity(acc, true)];
                Ok(Expected::Float(starts.iter().map(|&bits| acc.float(bits)).collect()))
            }
            (Body::Empty, Some(_)) => Err("every element is an ignored NaN"),
            (Body::Word(word), _) => Ok(Expected::Integer(*word)),
            (Body::Extreme { key, .. }, _) => self.extreme(*key, reduction),
            (Body::Sum { positive, negative }, Some(format)) => {
                self.float_sum(positive, negative, format, reduction)
            }
            (Body::Sum { positive, negative }, None) => {
                let within = |sum: &Dyadic, limit: Bits| {
                    sum.units(0).filter(|&sum| sum <= limit.into()).ok_or(OVERFLOWS)
                };
                let (up, down) =
                    (within(positive, acc.highest())?, within(negative, acc.lowest())?);
                Ok(Expected::Integer(acc.of_integer(up as i128 - down as i128)))
            }
            (Body::Product { word, up, .. }, None) => (*up < f64::from(acc.width() - 1) - 1e-6)
                .then_some(Expected::Integer(*word))
                .ok_or(OVERFLOWS),
            (&Body::Product { value, up, down, odd, .. }, Some(format)) => {
                let narrowest = reduction
                    .element
                    .scalar
                    .format()
                    .map_or(0, |of| of.max_exponent.min(format.max_exponent));
                let reach =
                    f64::from(if narrowest == 0 { format.max_exponent } else { narrowest } - 2);
                // Our own product is rounded too, though no worse than the kernel's.
                let error = 2.0 * drift(self.terms, format);
                match value {
                    _ if up > reach || down < -reach || value.is_nan() => Err(OVERFLOWS),
                    _ if value.is_infinite()
                        || value == 0.0
                        || odd < f64::from(format.precision) - 1e-6 =>
                    {
                        Ok(exactly(value))
                    }
                    _ if error > 0.5 => Err(TOO_LOOSE),
                    _ => Ok(Expected::within(value, error * value.abs())),
                }
            }
        }
    }

    fn extreme(&self, key: i128, reduction: &Reduction) -> Result<Expected, Unsound> {
        let (scalar, acc) = (reduction.element.scalar, reduction.acc.scalar);
        let winner = scalar.of_rank(key * reduction.op.direction().unwrap_or(1));
        let value = scalar.float(winner);
        let tiny = scalar.format().is_some_and(|format| value.abs() < format.smallest_normal());
        if tiny && self.has(seen::SUBNORMAL) && !reduction.subnormals {
            return Err("a device may flush subnormals to zero, so that they tie");
        }
        Ok(match acc.is_float() {
            false => Expected::Integer(scalar.convert(winner, acc)),
            true if value != 0.0 || !reduction.signed_zeros => exactly(value),
            true => {
                let zeros = [(seen::PLUS_ZERO, 0.0), (seen::MINUS_ZERO, -0.0)];
                Expected::Float(
                    zeros.iter().filter(|zero| self.has(zero.0)).map(|zero| zero.1).collect(),
                )
            }
        })
    }

    fn float_sum(
        &self,
        positive: &Dyadic,
        negative: &Dyadic,
        format: Format,
        reduction: &Reduction,
    ) -> Result<Expected, Unsound> {
        let acc = reduction.acc.scalar;
        let own = reduction.element.scalar.format().unwrap_or(format);
        let quantum = positive.quantum().min(negative.quantum());
        let smallest = format.smallest_normal().max(own.smallest_normal());
        let may_flush =
            quantum < 1 - format.max_exponent.min(own.max_exponent) && !reduction.subnormals;
        // Then every partial sum is a multiple of the quantum that the accumulator holds.
        let fits =
            |sum: &Dyadic| sum.units(quantum).is_some_and(|units| units <= 1 << format.precision);
        let exact = fits(positive) && fits(negative) && !may_flush && !self.has(seen::ROUNDED);
        let mut error = if exact { 0.0 } else { drift(self.terms + 1, format) };
        if self.has(seen::ROUNDED) {
            error += drift(1, own) * (1.0 + error);
        }
        let (up, down) = (positive.value(), negative.value());
        if up.max(down) + error * (up + down).min(f64::MAX) > acc.float(acc.highest()) {
            return Err(if error > 0.5 && up.max(down) <= acc.float(acc.highest()) {
                STALLS
            } else {
                OVERFLOWS
            });
        }
        let flushed = if may_flush { 2.0 * self.terms as f64 * smallest } else { 0.0 };
        match (self.has(seen::PLUS_INFINITY), self.has(seen::MINUS_INFINITY)) {
            (true, true) => Err("infinities of both signs make a NaN on the way"),
            (true, false) => Ok(exactly(f64::INFINITY)),
            (false, true) => Ok(exactly(f64::NEG_INFINITY)),
            _ if exact => Ok(exactly(up - down)),
            _ if error > 0.5 => Err(STALLS),
            _ => {
                Ok(Expected::within(positive.minus(negative), error * up + error * down + flushed))
            }
        }
    }

    pub fn position(&self, reduction: &Reduction) -> Result<Position, Unsound> {
        let (span, zeros) = match (&self.body, self.nans) {
            (_, Some(span)) if self.gives_nan(reduction) => (span, false),
            (Body::Extreme { key, span }, _) => {
                (*span, *key == 0 && self.seen & seen::ZERO == seen::ZERO)
            }
            _ => return Err("there is no element to point at"),
        };
        // A kernel may rank -0 below +0, or call them equal.
        let any_equal = reduction.ties == Ties::Any || zeros;
        Ok(Position {
            index: if reduction.ties == Ties::Last { span.1 } else { span.0 },
            any_equal,
            tied: span.0 != span.1,
        })
    }

    pub fn traits(&self, reduction: &Reduction) -> Traits {
        let (sign, tie, wide) = match &self.body {
            Body::Extreme { key, span } => {
                let losing = if reduction.op.direction() == Some(1) {
                    seen::NEGATIVE
                } else {
                    seen::POSITIVE
                };
                (*key <= 0 || self.has(losing), reduction.op.is_arg() && span.0 != span.1, false)
            }
            Body::Sum { positive, negative } => (
                self.has(seen::NEGATIVE | seen::MINUS_ZERO),
                false,
                positive.value() + negative.value() >= 128.0,
            ),
            Body::Product { up, .. } => (self.has(seen::NEGATIVE | seen::ZERO), false, *up >= 7.0),
            Body::Word(word) if reduction.op.adds() => {
                (self.has(seen::NEGATIVE), false, self.terms.max(*word) >= 128)
            }
            Body::Word(_) | Body::Empty => {
                return Traits::default().with(Traits::NAN, self.nans.is_some());
            }
        };
        Traits::default()
            .with(Traits::SIGN, sign)
            .with(Traits::TIE, tie)
            .with(Traits::WIDE, wide || self.has(seen::WIDE))
            .with(Traits::INFINITE, self.has(seen::INFINITY))
            .with(Traits::NAN, self.nans.is_some())
            .with(Traits::SUBNORMAL, self.has(seen::SUBNORMAL))
    }
}
