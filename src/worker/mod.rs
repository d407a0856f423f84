//! Disposable processes, the only ones that touch a driver.

mod ahead;
mod client;
mod discover;
pub mod experiment;
pub mod pocl_cache;
mod process;
mod protocol;
mod runner;
mod serve;
pub mod spare;
mod stream;
mod threads;
mod watchdog;

pub use self::ahead::is_shared_out;
pub use self::client::Halt;
pub use self::discover::{Found, NamedRuntime, discover, oclgrind};
pub use self::process::SUBCOMMAND;
pub use self::runner::Runner;
pub use self::serve::serve;
pub use self::threads::largest_shared;
pub use self::watchdog::Watchdog;
