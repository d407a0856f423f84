//! Works out what a reduction must return, and judges what it did return.

mod expected;

pub use expected::{Expectation, Expected, Position};
