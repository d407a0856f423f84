//! Which way the code under test went in one case.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trace {
    /// A digest of the branches that it took, and of the kernels that it launched with their blocks.
    pub path: u64,
    /// How far apart the operands were, in each comparison of integers that has always had one result.
    pub distances: Vec<i64>,
}
