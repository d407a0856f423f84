//! The results that a legal order of evaluation can give.

use smallvec::SmallVec;

use crate::element::Bits;
use crate::outcome::Traits;

/// The right results for one component.
#[derive(Clone, Debug, PartialEq)]
pub enum Expected {
    /// This integer, in the accumulator's type.
    Integer(Bits),
    /// One of these floats, bit for bit once widened to f64; a NaN stands for every NaN.
    Float(SmallVec<[f64; 2]>),
    /// A float within `bound` of `value`.
    Near { value: f64, bound: f64 },
}

/// The right results of `argmin` or `argmax`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub index: u64,
    /// Whether any other element that equals the one at `index` is as good. Zeros equal each other,
    /// and so do NaNs.
    pub any_equal: bool,
}

/// How to judge a case's results.
///
/// The host first folds the partial results in order, starting from the identity (an infinity for a
/// float extreme): floats in f64, where -0 is below +0; integers wrapping in the accumulator's type.
/// Of candidate positions it ignores those outside the input, unless they still hold poison, and
/// takes the one whose element wins, by the target's policies for ties and NaN.
#[derive(Clone, Debug, PartialEq)]
pub struct Expectation {
    /// One for each component of the accumulator. For `argmin` and `argmax`, the winning value.
    pub lanes: SmallVec<[Expected; 1]>,
    pub position: Option<Position>,
    /// Whether a partial result of NaN is skipped; otherwise it makes the result NaN.
    pub skip_nan: bool,
    pub traits: Traits,
}
