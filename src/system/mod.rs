//! What foldfuzz asks of the operating system: child processes and files.

pub mod files;
pub mod process;
