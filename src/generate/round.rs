//! The unit in which cases are made and sent to a worker.

use crate::model::case::Case;

/// Cases of one target that travel to a worker together.
#[derive(Clone, Debug, PartialEq)]
pub struct Round {
    pub target: usize,
    pub cases: Vec<Case>,
    /// Whether the run cannot pass without it, so that it runs even when the time is up.
    pub owed: bool,
    /// What a search estimates that its cases take, builds aside. Other rounds have 0.
    pub seconds: f64,
}
