//! Confirms, shrinks and explains the failures of probes.

mod confirm;
mod explain;
mod shrink;
#[cfg(test)]
mod tests;

pub use confirm::{confirm, finding_id};
pub use shrink::TrialStudy;
