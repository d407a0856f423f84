//! Disposable processes, the only ones that touch a driver.

mod ahead;
mod discover;
mod observer;
pub mod pocl_cache;
mod prober;
mod process;
mod protocol;
mod runner;
mod serve;
mod stream;
mod watchdog;

pub use self::discover::{Found, NamedRuntime, discover, oclgrind};
pub use self::observer::Observer;
pub use self::prober::Prober;
pub use self::process::{Halt, SUBCOMMAND};
pub use self::runner::Runner;
pub use self::serve::serve;
pub use self::watchdog::Watchdog;
