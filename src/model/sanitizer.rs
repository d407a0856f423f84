//! Oclgrind, compute-sanitizer and Vulkan's validation layer, and how to start them.

use std::ffi::OsString;
use std::process::Command;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use crate::model::outcome::Outcome;
use crate::system::{cuda_toolkit, process};

/// A tool that watches a kernel's memory accesses and barriers.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Display,
    EnumString,
    Serialize,
    Deserialize
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Sanitizer {
    Oclgrind,
    /// Oclgrind's check of uninitialised values. It runs apart, since it gives up on some kernels.
    #[strum(to_string = "oclgrind-uninitialized")]
    OclgrindValues,
    Memcheck,
    Racecheck,
    Initcheck,
    Synccheck,
    Validation,
}

/// What stands for `sim:0` where a sanitizer's name would.
pub const SIMULATOR: &str = "sim";

impl Sanitizer {
    /// The tool that may show on a GPU what the simulator has reported.
    pub fn on_a_gpu(report: &Outcome) -> Option<Self> {
        match report.reporter().filter(|&it| it == SIMULATOR).map(|_| report.error())? {
            "shared memory" => Some(Self::Racecheck),
            "divergence" => Some(Self::Synccheck),
            "out of bounds" | "misaligned" => Some(Self::Memcheck),
            _ => None,
        }
    }

    pub fn is_oclgrind(self) -> bool {
        matches!(self, Self::Oclgrind | Self::OclgrindValues)
    }

    /// Whether it has printed its reports by the time that a launch has ended.
    pub fn is_in_process(self) -> bool {
        self.is_oclgrind() || self == Self::Validation
    }

    pub fn program(self) -> &'static str {
        match self {
            Self::Oclgrind | Self::OclgrindValues => "oclgrind",
            // The program asks for the layer itself, and its settings are variables.
            Self::Validation => "env",
            _ => "compute-sanitizer",
        }
    }

    /// The program's flags, separated by spaces.
    pub fn flags(self) -> String {
        // One process runs many cases, so a limit on reports would silence the later ones.
        // A library runs in a child of the worker, which older versions follow only when told to.
        let cuda =
            "--print-limit 0 --report-api-errors no --show-backtrace no --target-processes all";
        let oclgrind = "--max-errors 2000000000 --max-wgsize 4096 --local-mem-size 1048576";
        match self {
            Self::Oclgrind => format!("--data-races {oclgrind}"),
            Self::OclgrindValues => format!("--uninitialized {oclgrind}"),
            // The first setting is for layers before 1.4, and later ones take it too.
            Self::Validation => "VK_LAYER_ENABLES=VK_VALIDATION_FEATURE_ENABLE_GPU_ASSISTED_EXT \
                VK_LAYER_DUPLICATE_MESSAGE_LIMIT=0 VK_LAYER_ENABLE_MESSAGE_LIMIT=false"
                .into(),
            _ => format!("--tool {self} {cuda}"),
        }
    }

    /// The program and flags to put before a command, or what to install.
    pub fn command(self) -> Result<Vec<OsString>, String> {
        let program = cuda_toolkit::find(self.program()).ok_or(match self {
            _ if self.is_oclgrind() => {
                "oclgrind is not on the PATH; install it (`apt install oclgrind`)"
            }
            _ => {
                "compute-sanitizer is not on the PATH, under CUDA_HOME or in /usr/local/cuda/bin; \
                 install the CUDA toolkit, or conda-forge's cuda-sanitizer-api"
            }
        })?;
        let mut flags = self.flags();
        if self == Self::Initcheck {
            let mut help = Command::new(&program);
            help.arg("--help");
            flags += unused_memory_flag(&process::printed_by(help));
        }
        Ok([program.into()].into_iter().chain(flags.split(' ').map(Into::into)).collect())
    }
}

/// Up to compute-sanitizer 12.2 the flag takes a value, as its help shows.
fn unused_memory_flag(help: &str) -> &'static str {
    if help.contains("--track-unused-memory arg") {
        " --track-unused-memory yes"
    } else {
        " --track-unused-memory"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flag_for_unused_memory_has_the_form_that_the_tool_takes() {
        let old = "  --track-unused-memory arg (=no)       Check for unused memory allocations.";
        assert!(unused_memory_flag(old).ends_with(" yes"));
        assert!(unused_memory_flag("  --track-unused-memory   Check for").ends_with("memory"));
    }
}
