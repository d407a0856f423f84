//! Works out what a reduction must return, and judges what it did return.

mod dyadic;
mod expectation;
mod expected;
mod fused;
mod judge;
mod partials;
mod predict;
mod reference;
mod tally;
#[cfg(test)]
mod tests;

pub use self::expectation::{Expectation, Prefixes, expect};
pub use self::expected::{Expected, Position, Total};
pub use self::fused::{Function, Mistake, Output, Pass};
