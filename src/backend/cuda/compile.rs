//! Turns CUDA kernels into cubins or PTX: from the disk cache, with NVRTC, or failing that with nvcc.

use std::path::Path;
use std::sync::LazyLock;

use itertools::Itertools;
use rayon::prelude::*;
use regex::Regex;

use super::compilers::{Architecture, Compiled, is_final, needs_host, no_compiler};
use super::{nvcc, nvrtc};
use crate::backend::cache::{Slot, stamp};
use crate::backend::runtime::Unbuilt;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::plan::Kernel;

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
        if let Some(compiled) = slot(kernel, architecture).and_then(|slot| slot.read()) {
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

fn slot(kernel: &Kernel, architecture: Architecture) -> Option<Slot> {
    static COMPILERS: LazyLock<String> =
        LazyLock::new(|| nvrtc::path().into_iter().chain(nvcc::find()).map(stamp).join(" "));
    Slot::of(kernel, "cubins", [&COMPILERS, &format!("{:x} {architecture:?}", kernel.key)])
}

fn store(kernel: &Kernel, architecture: Architecture, compiled: &Compiled) {
    slot(kernel, architecture).iter().for_each(|slot| slot.write(compiled));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_are_found_behind_their_attributes() {
        let source = "__global__ void a(int);\n__global__ void __launch_bounds__(64, 2)\nb_2 (int)";
        assert_eq!(declared_kernels(source), ["a", "b_2"]);
    }
}
