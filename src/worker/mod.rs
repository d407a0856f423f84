//! Disposable processes, the only ones that touch a driver.

mod discover;
pub mod pocl_cache;
mod prober;
mod process;
mod protocol;
mod runner;
mod serve;

pub use self::discover::{Found, Runtime, discover, oclgrind};
pub use self::prober::Prober;
pub use self::process::{PANIC, SUBCOMMAND};
pub use self::runner::{Halt, Runner, SLOW_BUILD, Watchdog};
pub use self::serve::serve;
