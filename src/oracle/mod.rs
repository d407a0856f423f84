//! Works out what a reduction must return, and judges what it did return.
//!
//! An [`Oracle`](expectation::Oracle) gives a case's [`Expectation`]. [`Rights`] reads from that what
//! each result may be, for the judge, for the closed forms that a device checks, and for reproducers.

mod component;
mod dyadic;
mod exact;
mod expectation;
mod expected;
mod fused;
mod judge;
mod mistake;
mod partials;
mod predict;
mod reference;
mod rights;
pub mod same_bits;
mod statistics;
mod tallied;
mod tally;
#[cfg(test)]
mod tests;

pub use self::expectation::Expectation;
use self::expectation::Oracle;
use self::expected::Unsound;
pub use self::expected::{Expected, Total};
pub use self::mistake::{Mistake, Pass};
pub use self::reference::{Referred, expect_of};
pub use self::rights::Rights;
use crate::model::input::Input;
use crate::model::lines::{LineSet, Lines};
use crate::model::operator::Reduction;
use crate::model::shape::Shape;

/// The right results of a built-in operator for an input, or why no sound check exists.
pub fn expect(reduction: &Reduction, input: &Input, shape: &Shape) -> Result<Expectation, Unsound> {
    let lines = Lines::new(shape, input);
    if reduction.op.is_user_defined() {
        Err("only the `reference` knows what is right")
    } else if reduction.op.is_fused() {
        Expectation::ask(&mut fused::Fused { reduction, input }, lines)
    } else {
        Expectation::ask(&mut exact::Exact::new(reduction, input), lines)
    }
}

/// The right result of an exact operator for the first `len` elements of an input's first line, if it has one.
pub fn total_of_line(reduction: &Reduction, input: &Input, len: u64) -> Option<Total> {
    let set = LineSet { first: 0, every: 1, count: 1, len, offset: 0 };
    exact::Exact::new(reduction, input).line(&set).ok()?.total
}
