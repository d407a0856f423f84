//! Compiles whole `.cu` files, host code and all, with nvcc.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock};

use regex::Regex;

use super::compilers::{self, Architecture, Compiled};
use super::driver;
use crate::model::plan::Kernel;
use crate::system::{cuda_toolkit, process};

/// The file that a log names for the lines that instantiate the wanted kernels.
pub const ENTRIES_FILE: &str = "kernel-names";

/// The user's nvcc, unless it is too new for the driver.
pub fn find() -> Option<PathBuf> {
    static NVCC: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
        cuda_toolkit::find("nvcc")
            .filter(|nvcc| major_version(nvcc).is_none_or(driver::runs_code_of))
    });
    NVCC.clone()
}

fn major_version(nvcc: &Path) -> Option<u32> {
    let mut command = Command::new(nvcc);
    command.arg("--version");
    process::printed_by(command).split_once("release ")?.1.split('.').next()?.parse().ok()
}

/// Compiles kernels that share their source and options into one module. The error is the log.
pub fn compile(
    nvcc: &Path,
    kernels: &[&Kernel],
    architecture: Architecture,
) -> Result<Vec<Compiled>, String> {
    let broken = |error: std::io::Error| format!("cannot run {}: {error}", nvcc.display());
    let folder = tempfile::Builder::new().prefix("foldfuzz-").tempdir().map_err(broken)?;
    let file = |name: &str| folder.path().join(name);

    // Taking a kernel's address instantiates it, and the PTX then spells out its mangled name.
    let mut source = compilers::source(kernels[0]) + &format!("#line 1 \"{ENTRIES_FILE}\"\n");
    for (number, kernel) in kernels.iter().enumerate() {
        source += &format!("__device__ void *foldfuzz_entry_{number} = (void *){};\n", kernel.name);
    }
    fs::write(file("kernel.cu"), source).map_err(broken)?;
    let mut command = Command::new(nvcc);
    command
        .args(compilers::options(kernels[0], architecture))
        .arg(if architecture == Architecture::Simulated { "-ptx" } else { "-cubin" })
        .args(["-keep", "-keep-dir"])
        .arg(folder.path())
        .arg("-o")
        .args([file("out"), file("kernel.cu")])
        .env("TMPDIR", folder.path());
    let scratch = format!("{}/", folder.path().display());
    process::capture(command).map_err(|log| log.replace(&scratch, "").trim().to_owned())?;
    let code: Arc<[u8]> = fs::read(file("out")).map_err(broken)?.into();
    let ptx = match architecture {
        Architecture::Simulated => code.clone(),
        Architecture::Real(_) => fs::read(file("kernel.ptx")).map_err(broken)?.into(),
    };
    let ptx = String::from_utf8_lossy(&ptx);
    let entry =
        Regex::new(r"foldfuzz_entry_(\d+) = (?:generic\()?([\w$]+)").expect("a valid pattern");
    let mut symbols = vec![None; kernels.len()];
    for found in entry.captures_iter(&ptx) {
        if let Some(symbol) = found[1].parse().ok().and_then(|at: usize| symbols.get_mut(at)) {
            *symbol = Some(found[2].to_owned()).filter(|it| ptx.contains(&format!(".entry {it}(")));
        }
    }
    let compiled = |(symbol, kernel): (Option<String>, &&Kernel)| match symbol {
        Some(symbol) => Ok(Compiled::new(code.clone(), symbol, &ptx)),
        None => Err(format!("{ENTRIES_FILE}: `{}` is not a __global__ function", kernel.name)),
    };
    symbols.into_iter().zip(kernels).map(compiled).collect()
}
