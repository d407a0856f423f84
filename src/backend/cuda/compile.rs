//! Turns CUDA kernels into cubins or PTX: from the disk cache, with NVRTC, or failing that with nvcc.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use itertools::Itertools;
use rayon::prelude::*;
use regex::Regex;

use super::compilers::{Architecture, Compiled, is_final, needs_host, no_compiler};
use super::{nvcc, nvrtc};
use crate::backend::runtime::Unbuilt;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::plan::{Kernel, digest};
use crate::system::files;

const CACHE_BYTES: u64 = 256 << 20;

/// Changes whenever the way in which kernels are compiled does.
const CACHE_FORMAT: &str = "1";

/// Compiles the kernels, their programs in parallel.
pub fn compile(
    kernels: &[&Kernel],
    architecture: Architecture,
    starting: &(dyn Fn(usize) + Sync),
) -> Vec<Result<Compiled, Unbuilt>> {
    let programs = (0..kernels.len()).into_group_map_by(|&place| kernels[place].program);
    let mut results: Vec<(usize, Result<Compiled, Unbuilt>)> =
        (programs.into_values().collect_vec())
            .into_par_iter()
            .flat_map_iter(|places| {
                let program = places.iter().map(|&place| kernels[place]).collect_vec();
                let results = compile_program(&program, architecture, &|at| starting(places[at]));
                places.into_iter().zip(results)
            })
            .collect();
    results.sort_unstable_by_key(|(place, _)| *place);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Compiles kernels that share their source and options.
fn compile_program(
    kernels: &[&Kernel],
    architecture: Architecture,
    starting: &(dyn Fn(usize) + Sync),
) -> Vec<Result<Compiled, Unbuilt>> {
    let first_try = |(place, kernel): (usize, &&Kernel)| {
        if let Some(compiled) = cached(kernel, architecture) {
            return Ok(compiled);
        }
        starting(place);
        let compiled = nvrtc::is_installed().then(|| nvrtc::compile(kernel, architecture));
        compiled.ok_or(None)?.inspect(|it| store(kernel, architecture, it)).map_err(Some)
    };
    let tried: Vec<Result<Compiled, Option<String>>> =
        kernels.par_iter().enumerate().map(first_try).collect();
    let retried = (0..kernels.len())
        .filter(|&at| tried[at].as_ref().is_err_and(|log| !log.as_deref().is_some_and(is_final)))
        .collect_vec();
    let second = match nvcc::find() {
        Some(nvcc) if !retried.is_empty() => {
            let wanted = retried.iter().map(|&at| kernels[at]).collect_vec();
            with_nvcc(&nvcc, &wanted, architecture, &|| starting(retried[0]))
        }
        _ => Vec::new(),
    };
    let mut second: foldhash::HashMap<usize, _> = retried.into_iter().zip(second).collect();
    let settle = |(at, first)| match (first, second.remove(&at)) {
        (Ok(compiled), _) | (_, Some(Ok(compiled))) => Ok(compiled),
        (Err(first), second) => Err(explain(kernels[at], first, second.and_then(Result::err))),
    };
    tried.into_iter().enumerate().map(settle).collect()
}

/// One compilation for all. If the fault is in an instance, halves until that one stands alone.
fn with_nvcc(
    nvcc: &Path,
    kernels: &[&Kernel],
    architecture: Architecture,
    starting: &(dyn Fn() + Sync),
) -> Vec<Result<Compiled, String>> {
    starting();
    match nvcc::compile(nvcc, kernels, architecture) {
        Ok(all) => {
            kernels.iter().zip(&all).for_each(|(kernel, it)| store(kernel, architecture, it));
            all.into_iter().map(Ok).collect()
        }
        Err(log) if kernels.len() > 1 && (log.contains(nvcc::ENTRIES_FILE) || is_final(&log)) => {
            let (left, right) = kernels.split_at(kernels.len() / 2);
            let half = |kernels| with_nvcc(nvcc, kernels, architecture, starting);
            let (left, right) = rayon::join(|| half(left), || half(right));
            [left, right].concat()
        }
        Err(log) => vec![Err(log); kernels.len()],
    }
}

/// Picks the more useful of the two compilers' logs.
fn explain(kernel: &Kernel, nvrtc: Option<String>, nvcc: Option<String>) -> Unbuilt {
    let stem = kernel.name.split('<').next().and_then(|path| path.rsplit("::").next());
    let stem = stem.unwrap_or_default().trim();
    let undefined = format!("identifier \"{stem}\" is undefined");
    let names = declared_kernels(&kernel.source);
    if nvrtc.iter().chain(&nvcc).any(|log| log.contains(&undefined))
        && !names.iter().any(|name| name == stem)
    {
        return Unbuilt::Missing(names);
    }
    Unbuilt::Rejected(match (nvrtc, nvcc) {
        (Some(log), _) if log.contains("invalid value for --gpu-architecture") => format!(
            "{log}\nThis NVRTC does not compile for the GPU. Volta and older need NVRTC 12 \
             (`pip install nvidia-cuda-nvrtc-cu12`) with CUDA_HOME set to its `nvidia/cuda_nvrtc` folder"
        ),
        (Some(log), None) if needs_host(&log) => format!(
            "{log}\nNVRTC takes device code only, and nvcc, which takes whole files, was not found \
             on PATH, in CUDA_HOME or in /usr/local/cuda"
        ),
        (Some(log), _) if !needs_host(&log) => log,
        (_, Some(log)) => log,
        _ => return Unbuilt::Failed(Outcome::because(Verdict::Unsupported, no_compiler())),
    })
}

/// The names that follow `__global__` in a source, as far as a search can tell.
fn declared_kernels(source: &str) -> Vec<String> {
    static KERNEL: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"__global__(?:\s|\w+\s|__\w+__\s*\([^)]*\))*?(\w*[[:alnum:]])\s*\(";
        Regex::new(pattern).expect("a valid pattern")
    });
    KERNEL.captures_iter(source).map(|found| found[1].to_owned()).unique().collect()
}

/// Where a kernel's cubin is kept. One that reads headers of its own may change unseen, so is not.
fn cache_path(kernel: &Kernel, architecture: Architecture) -> Option<PathBuf> {
    static COMPILERS: LazyLock<String> = LazyLock::new(|| {
        let stamp = |path: PathBuf| {
            let changed = fs::metadata(&path).and_then(|file| file.modified());
            format!("{} {:?}", path.display(), changed.ok())
        };
        nvrtc::path().into_iter().chain(nvcc::find()).map(stamp).join(" ")
    });
    let includes = |option: &String| {
        ["-I", "-include", "--include", "--pre-include"].iter().any(|it| option.starts_with(it))
    };
    if kernel.options.iter().any(includes) {
        return None;
    }
    let key = format!("{:x} {architecture:?}", kernel.key);
    let name = digest([CACHE_FORMAT, env!("CARGO_PKG_VERSION"), &COMPILERS, &key]);
    Some(dirs::cache_dir()?.join("foldfuzz/cubins").join(format!("{name:032x}")))
}

fn cached(kernel: &Kernel, architecture: Architecture) -> Option<Compiled> {
    postcard::from_bytes(&fs::read(cache_path(kernel, architecture)?).ok()?).ok()
}

/// A cache that cannot be written only costs time.
fn store(kernel: &Kernel, architecture: Architecture, compiled: &Compiled) {
    let Some(path) = cache_path(kernel, architecture) else { return };
    let _ = postcard::to_stdvec(compiled).map(|bytes| files::replace(&path, bytes));
    // Listing the folder is slow, so one kernel in 32 pays for it.
    if let Some(folder) = path.parent().filter(|_| kernel.key.is_multiple_of(32)) {
        trim(folder, CACHE_BYTES);
    }
}

/// Removes the oldest files until the rest fit in `room`.
fn trim(folder: &Path, room: u64) {
    let files = files::entries(folder).filter_map(|path| {
        let file = path.metadata().ok()?;
        Some((file.modified().ok()?, file.len(), path))
    });
    let mut kept = 0;
    for (_, bytes, path) in files.sorted().rev() {
        kept += bytes;
        if kept > room {
            let _ = fs::remove_file(path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_are_found_behind_their_attributes() {
        let source = "__global__ void a(int);\n__global__ void __launch_bounds__(64, 2)\nb_2 (int)";
        assert_eq!(declared_kernels(source), ["a", "b_2"]);
    }

    #[test]
    fn a_full_cache_is_trimmed_to_its_room() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["a", "b", "c"] {
            fs::write(folder.path().join(name), [0; 100]).unwrap();
        }
        trim(folder.path(), 250);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    }
}
