//! What foldfuzz asks of the operating system: child processes, files and installed tools.

pub mod cuda_toolkit;
pub mod files;
pub mod preprocessor;
pub mod printed;
pub mod process;
pub mod tool;
