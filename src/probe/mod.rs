//! Checks of a runtime's fills, leaks and capacity: what to try, how to measure it, what it means.

mod bounds;
mod host;
mod measure;
mod plan;
pub mod series;
#[cfg(test)]
pub mod tests;

pub use bounds::{Bounds, Choice, Skip};
pub use host::{crowding, show_bytes};
pub use measure::{Order, ProbeRunner};
pub use plan::{is_large, plan};
pub use series::{SLOWER, least_growth};
