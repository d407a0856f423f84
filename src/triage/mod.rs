//! Confirms, shrinks and explains failures, and tells which have one cause.

mod budget;
pub mod cause;
pub mod confirm;
pub mod contrast;
pub mod executor;
pub mod explain;
mod minimum;
pub mod order;
pub mod shrink;
pub mod study;
#[cfg(test)]
mod tests;
pub mod trial;
