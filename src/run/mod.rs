//! Runs a job on all its devices, within its budget.

mod avoid;
mod compilers;
mod covering;
mod device_loop;
mod executor;
mod failures;
mod health;
mod job;
pub mod load;
mod pace;
mod probe_loop;
mod race_detector;
mod recheck;
mod recorder;
pub mod returns;
mod rounds;
mod shared;
mod supervisor;

pub use self::job::{InternalError, Job};
pub use self::recorder::{Recorder, rebuild};
pub use self::rounds::fit;
pub use self::shared::Event;
pub use self::supervisor::Started;
