//! Values with the error that a sound kernel may have in them, and where such errors come from.

use smallvec::smallvec;

use super::census::Census;
use crate::model::element::{Format, Scalar};
use crate::oracle::expected::Expected;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    pub value: f64,
    pub error: f64,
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
        Self { value, error: 0.0 }
    }

    pub fn relative_error(self) -> f64 {
        if self.error == 0.0 { 0.0 } else { self.error / self.value.abs() }
    }

    /// With this much more relative error.
    pub fn blurred(self, by: f64) -> Self {
        Self { error: self.error + by * (self.value.abs() + self.error), ..self }
    }

    /// After a stay in this type, which may truncate twice and flush a subnormal. None if it may
    /// overflow there.
    pub fn stored(self, scalar: Scalar) -> Option<Self> {
        if !self.value.is_finite() {
            return Some(Self::exact(self.value));
        }
        let error = self.blurred(2.0 * ulp(scalar)).error + format(scalar).smallest_normal();
        (self.value.abs() + error <= scalar.float(scalar.highest()))
            .then_some(Self { error, ..self })
    }

    /// What a result of this type must be, if that can be said.
    pub fn expected(self, scalar: Scalar, tolerance: f64) -> Option<Expected> {
        let Self { value, error } = self.stored(scalar)?;
        Some(match value.is_finite() {
            true => Expected::Near { value, bound: error + tolerance * value.abs() },
            false => Expected::Float(smallvec![value]),
        })
    }
}

/// How well a line of some length can be worked on in one type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Arithmetic {
    pub ulp: f64,
    /// The relative error of a few steps, such as a fast `exp`, `rsqrt` or division.
    pub steps: f64,
    /// The relative error of a running mean or a rescaled sum, which every element rounds anew.
    pub running: f64,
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
            smallest: format(acc).smallest_normal(),
            largest: acc.float(acc.highest()),
        }
    }

    /// The sum of these terms in any order. An addition loses a unit in the last place of the whole
    /// at most, and never much more than its term; terms below `flushed` may be lost.
    pub fn sum(&self, terms: &Census, flushed: f64) -> Estimate {
        let whole = terms.sum(f64::abs);
        let lost = |term: f64| {
            (self.ulp * whole).min(3.0 * term.abs())
                + if term.abs() < flushed { term.abs() } else { 0.0 }
        };
        Estimate {
            value: terms.sum(|term| term),
            error: terms.sum(lost) + (self.running + 4.0 * self.ulp) * whole,
        }
    }

    /// Their mean, whether each term is divided or only the sum.
    pub fn mean(&self, terms: &Census, divisor: f64) -> Estimate {
        let Estimate { value, error } = self.sum(terms, divisor * self.smallest);
        Estimate { value: value / divisor, error: error / divisor }
    }
}
