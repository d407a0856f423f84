//! What one result may be, and the one comparison that holds a result to that on the host.

use approx::abs_diff_eq;
use itertools::Itertools;
use smallvec::{SmallVec, smallvec};

use crate::model::element::{Bits, Format, Scalar};
use crate::model::operator::Reduction;

/// The right results for one component.
#[derive(Clone, Debug, PartialEq)]
pub enum Expected {
    /// This integer, in the result's type.
    Integer(Bits),
    /// One of these floats, bit for bit once widened to f64; a NaN stands for every NaN.
    Float(SmallVec<[f64; 2]>),
    /// A float that is at most this far below `value`, or above it.
    Near { value: f64, below: f64, above: f64 },
}

/// The right results of `argmin` or `argmax`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub index: u64,
    /// Whether any other element that equals the one at `index` is as good. Zeros equal each other,
    /// and so do NaNs.
    pub any_equal: bool,
    /// Whether there is such an element.
    pub tied: bool,
}

/// How to judge the result of one line, or of the start of one.
///
/// The host first folds the partial results, starting from the identity (an infinity for a float
/// extreme): floats in f64, where -0 is below +0; integers in order, wrapping in the result's type.
/// Of candidate positions it ignores those outside the input, unless they still hold poison, and
/// takes the one whose element wins, by the target's policies for ties and NaN.
#[derive(Clone, Debug, PartialEq)]
pub struct Total {
    /// One for each component of the accumulator. For `argmin` and `argmax`, the winning value.
    pub lanes: SmallVec<[Expected; 1]>,
    pub position: Option<Position>,
    /// Whether a partial result of NaN is skipped; otherwise it makes the result NaN.
    pub skip_nan: bool,
}

/// Why no sound check exists for an input.
pub type Unsound = &'static str;

pub(super) const OVERFLOWS: Unsound = "some order of evaluation overflows the accumulator";
pub(super) const OUT_OF_RANGE: Unsound = "the result is outside the range of `result`";
pub(super) const RULED_OUT_INFINITY: Unsound =
    "the input holds an infinity, which the target rules out";
pub(super) const SUBNORMAL: Unsound = "a device may flush a subnormal element to zero";
pub(super) const ONLY_NAN: Unsound = "the input holds NaN, and the target sets no `nan`";
pub(super) const TOO_LOOSE: Unsound = "rounding errors may be as large as the result";

pub(super) fn exactly(value: f64) -> Expected {
    // A sum that starts from +0 loses the sign of a zero.
    Expected::Float(if value == 0.0 { smallvec![0.0, -0.0] } else { smallvec![value] })
}

/// The relative error that `count` roundings can build up. It allows a whole unit in the last place
/// for each, since conversions to 16-bit floats often truncate.
pub(super) fn drift(count: u64, format: Format) -> f64 {
    (count as f64 * 2.0 * format.roundoff()).exp_m1()
}

/// How far a result lies from the true value, and how far it may lie on that side.
#[derive(Clone, Copy)]
pub(super) struct Distance {
    pub off: f64,
    pub allowed: f64,
}

impl Expected {
    /// Whether a result is right. It is an integer's bits, or a float's once widened to f64.
    pub fn admits(&self, folded: Bits) -> bool {
        let actual = f64::from_bits(folded);
        match self {
            Self::Integer(bits) => *bits == folded,
            Self::Float(values) => {
                values.iter().any(|v| v.to_bits() == folded || v.is_nan() && actual.is_nan())
            }
            &Self::Near { value, below, above } => {
                abs_diff_eq!(actual, value, epsilon = if actual < value { below } else { above })
            }
        }
    }

    /// None for a result that must be exact.
    pub(super) fn distance(&self, folded: Bits) -> Option<Distance> {
        let Self::Near { value, below, above } = *self else { return None };
        let off = f64::from_bits(folded) - value;
        Some(Distance { off: off.abs(), allowed: if off < 0.0 { below } else { above } })
    }

    /// One right result, in the form that [`admits`](Self::admits) takes.
    pub(super) fn example(&self, acc: Scalar) -> Bits {
        match self {
            Self::Integer(bits) => *bits,
            Self::Float(values) => values[0].to_bits(),
            Self::Near { value, .. } => acc.float(acc.of_float(*value)).to_bits(),
        }
    }

    /// The least and the greatest float that is right, with -0 below +0; NaN twice if that is right.
    /// Devices and reproducers compare with these.
    pub fn ends(&self) -> Option<[f64; 2]> {
        match self {
            Self::Integer(_) => None,
            Self::Float(values) => {
                values.iter().copied().minmax_by(f64::total_cmp).into_option().map(Into::into)
            }
            Self::Near { value, below, above } => Some([value - below, value + above]),
        }
    }

    pub(super) fn within(value: f64, bound: f64) -> Self {
        Self::Near { value, below: bound, above: bound }
    }

    /// What a result of the accumulator's type may become in the result's. Rounding may go either
    /// way, since conversions to 16-bit floats often truncate.
    pub(super) fn rounded(self, reduction: &Reduction) -> Result<Self, Unsound> {
        let (acc, result) = (reduction.acc.scalar, reduction.result.scalar);
        if acc == result {
            return Ok(self);
        }
        let Some(format) = result.format() else {
            // A conversion that does not fit may wrap or saturate.
            let number = self.integer(acc).filter(|&n| result.integer(result.of_integer(n)) == n);
            return number
                .map(|number| Self::Integer(result.of_integer(number)))
                .ok_or(OUT_OF_RANGE);
        };
        let normal = format.smallest_normal()..=result.float(result.highest());
        let round = |value: f64| match value {
            _ if value == 0.0 || !value.is_finite() => Ok([value; 3]),
            _ if !normal.contains(&value.abs()) => Err(OUT_OF_RANGE),
            _ => {
                let [below, above] = result.enclosing(value);
                Ok([result.of_float(value), below, above].map(|bits| result.float(bits)))
            }
        };
        match self {
            Self::Integer(bits) if acc.integer(bits).abs() >= 1 << 53 => Err(OUT_OF_RANGE),
            Self::Integer(bits) => exactly(acc.float(bits))
                .rounded(&Reduction { acc: Scalar::F64.into(), ..*reduction }),
            Self::Float(values) => {
                let mut all: SmallVec<[f64; 2]> = SmallVec::new();
                for value in values {
                    for value in round(value)? {
                        if all.iter().all(|known| known.to_bits() != value.to_bits()) {
                            all.push(value);
                        }
                    }
                }
                Ok(Self::Float(all))
            }
            Self::Near { value, below, above } => {
                let largest = value.abs() + below.max(above);
                let rounding = drift(1, format) * largest + normal.start();
                let rounded =
                    Self::Near { value, below: below + rounding, above: above + rounding };
                (largest <= *normal.end()).then_some(rounded).ok_or(OUT_OF_RANGE)
            }
        }
    }

    /// The one right result, if that is a whole number.
    pub(super) fn integer(&self, scalar: Scalar) -> Option<i128> {
        match self {
            Self::Integer(bits) => Some(scalar.integer(*bits)),
            Self::Float(values)
                if values.iter().all(|&value| value == values[0] && value.abs() < 1e30) =>
            {
                (values[0].fract() == 0.0).then_some(values[0] as i128)
            }
            _ => None,
        }
    }
}

impl From<Expected> for Total {
    fn from(expected: Expected) -> Self {
        Self { lanes: smallvec![expected], position: None, skip_nan: false }
    }
}

impl Total {
    /// Whether a kernel that gave one's result for the other would be found out.
    pub fn differs_from(&self, other: &Self) -> bool {
        let apart = |(a, b): (&Expected, &Expected)| match (a, b) {
            (Expected::Float(values), other) | (other, Expected::Float(values)) => {
                !values.iter().any(|value| other.admits(value.to_bits()))
            }
            (
                Expected::Near { value, below, above },
                Expected::Near { value: other, below: under, above: over },
            ) => value - other > below + over || other - value > above + under,
            _ => a != b,
        };
        match self.position.zip(other.position) {
            Some((a, b)) => a.index != b.index,
            None => self.lanes.iter().zip(&other.lanes).any(apart),
        }
    }
}
