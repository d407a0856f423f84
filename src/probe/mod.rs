//! Checks of a runtime's fills, leaks and capacity: what to try, how to measure it, what it means.

mod bounds;
mod cause;
mod host;
mod measure;
mod plan;
mod series;
mod shrink;
#[cfg(test)]
mod tests;

use bytesize::ByteSize;

pub use bounds::{Bounds, Choice, Skip};
pub use cause::Cause;
pub use host::crowding;
pub use measure::{Meter, News, Order, Stage};
pub use plan::{is_large, plan};
pub use series::{SLOWER, least_growth};

use crate::model::trial::Tried;

/// Carries out an order in a fresh worker. `None` means that the run was interrupted.
pub type Attempt<'a> = &'a mut dyn FnMut(Order) -> Option<Tried>;

/// A number of bytes for people, such as `4.3 GiB`.
pub fn show_bytes(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}
