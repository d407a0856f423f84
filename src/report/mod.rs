//! Reports for people and for CI, all built from a stored record.

mod account;
#[cfg(test)]
mod browser_tests;
mod command;
mod digest;
mod excerpt;
mod files;
mod history;
mod issue;
mod junit;
pub mod order;
mod page;
mod plot;
mod probes;
mod tables;
mod terminal;
#[cfg(test)]
mod tests;

pub use digest::changes;
pub use files::{write_all, write_finding};
pub use terminal::console;
