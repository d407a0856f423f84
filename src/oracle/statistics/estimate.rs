//! Values with the error that a sound kernel may have in them, and where such errors come from.

use smallvec::smallvec;

use super::census::Census;
use crate::model::element::{Format, Scalar};
use crate::model::operator::Reduction;
use crate::oracle::expected::Expected;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    pub value: f64,
    pub error: f64,
    /// A further error in one direction only: upwards if it is positive.
    pub lean: f64,
}

fn format(scalar: Scalar) -> Format {
    scalar.format().expect("fused operators work on floats")
}

/// A unit in the last place, relative to the value at most.
pub fn ulp(scalar: Scalar) -> f64 {
    2.0 * format(scalar).roundoff()
}

impl Estimate {
    pub const NAN: Self = Self::exact(f64::NAN);

    pub const fn exact(value: f64) -> Self {
        Self::new(value, 0.0)
    }

    pub const fn new(value: f64, error: f64) -> Self {
        Self { value, error, lean: 0.0 }
    }

    pub fn relative_error(self) -> f64 {
        if self.error == 0.0 { 0.0 } else { self.error / self.value.abs() }
    }

    /// With this much more relative error.
    pub fn blurred(self, by: f64) -> Self {
        let error = self.error + by * (self.value.abs() + self.error);
        Self { error, lean: self.lean * (1.0 + by), ..self }
    }

    /// The value once it has been stored in this type, which may truncate it twice and flush a
    /// subnormal. None if it may overflow there.
    pub fn stored(self, scalar: Scalar) -> Option<Self> {
        if !self.value.is_finite() {
            return Some(Self::exact(self.value));
        }
        let Self { value, error, lean } = self.blurred(2.0 * ulp(scalar));
        let error = error + format(scalar).smallest_normal();
        (value.abs().max((value + lean).abs()) + error <= scalar.float(scalar.highest()))
            .then_some(Self { value, error, lean })
    }

    /// What a result of this type must be, if that can be said.
    pub fn expected(self, scalar: Scalar, tolerance: f64) -> Option<Expected> {
        let Self { value, error, lean } = self.stored(scalar)?;
        let bound = error + tolerance * value.abs();
        Some(match value.is_finite() {
            true => {
                Expected::Near { value, below: bound - lean.min(0.0), above: bound + lean.max(0.0) }
            }
            false => Expected::Float(smallvec![value]),
        })
    }
}

/// The errors and the range of arithmetic in one type, on a line of some length.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Arithmetic {
    pub ulp: f64,
    /// The relative error of a few steps, such as a fast `exp`, `rsqrt` or division.
    pub steps: f64,
    /// The relative error of a running mean or a rescaled sum, which every element rounds anew.
    pub running: f64,
    /// Whether the line is so long that a running mean would stall, so that no sound kernel keeps one.
    stalls: bool,
    /// The unit in the last place of the input's type, if each step may be rounded to that; else 0.
    pub stepwise: f64,
    pub smallest: f64,
    pub largest: f64,
}

impl Arithmetic {
    pub fn new(acc: Scalar, len: f64) -> Self {
        let ulp = ulp(acc);
        let worst = len * ulp;
        Self {
            ulp,
            // Functions of 16-bit floats are computed in f32, and only rounded.
            steps: ulp * if acc.bytes() == 2 { 4.0 } else { 64.0 },
            // Such roundings fall either way, until the steps themselves near the last place.
            running: worst.min(4.0 * ulp.sqrt() + worst * worst).min(0.125),
            stalls: acc.bytes() == 2 && worst > 1.0,
            stepwise: 0.0,
            smallest: format(acc).smallest_normal(),
            largest: acc.float(acc.highest()),
        }
    }

    /// The arithmetic that a target is allowed on lines of `len` elements.
    pub fn of(reduction: &Reduction, len: f64) -> Self {
        let (mut own, step) = (Self::new(reduction.acc.scalar, len), ulp(reduction.element.scalar));
        if reduction.fused.stepwise && step > own.ulp && reduction.element.bytes() == 2 {
            own.stepwise = step;
        }
        // f16 cannot hold 1 / len here, so a kernel that takes such lines has a wider type for it.
        if !reduction.fused.acc_stated && len * own.smallest > 1.0 {
            own.smallest = format(Scalar::F32).smallest_normal();
        }
        own
    }

    /// The sum of these terms in any order. An addition loses a unit in the last place of the whole
    /// at most, and never much more than its term; terms below `flushed` may be lost.
    pub fn sum(&self, terms: &Census, flushed: f64) -> Estimate {
        let whole = terms.sum(f64::abs);
        let lost = |term: f64| {
            (self.ulp * whole).min(3.0 * term.abs())
                + if term.abs() < flushed { term.abs() } else { 0.0 }
        };
        let running = if self.stalls { 0.0 } else { self.running };
        Estimate::new(terms.sum(|term| term), terms.sum(lost) + (running + 4.0 * self.ulp) * whole)
    }

    /// Their mean, whether each term is divided or only the sum.
    pub fn mean(&self, terms: &Census, divisor: f64) -> Estimate {
        let Estimate { value, error, .. } = self.sum(terms, divisor * self.smallest);
        Estimate::new(value / divisor, error / divisor)
    }
}
