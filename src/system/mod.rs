//! What foldfuzz asks of the operating system: child processes, files and installed tools.

pub mod cuda_toolkit;
pub mod files;
pub mod process;
