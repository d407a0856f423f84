//! Confirms, shrinks and explains failures, and tells which have one cause.

pub mod cause;
pub mod confirm;
mod contrast;
pub mod explain;
mod minimum;
pub mod shrink;
pub mod study;
pub mod trial;
