//! The dimensions of a case.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape {
    pub size: u64,
    /// The group size, or [`AUTO`](super::case::AUTO).
    pub wg: u64,
}

impl Shape {
    pub fn new(size: u64, wg: u64) -> Self {
        Self { size, wg }
    }

    /// This shape with another size and group size.
    pub fn resized(self, size: u64, wg: u64) -> Self {
        Self { size, wg }
    }
}
