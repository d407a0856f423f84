//! Prints a probe's trial as a stand-alone program.

use minijinja::context;
use minijinja::value::Serde;

use super::literal;
use super::subject::Failure;
use super::template::render;
use crate::model::api::Api;
use crate::model::device::{Device, DeviceKind};
use crate::model::outcome::Verdict;
use crate::model::trial::{GUARD, Quantity, Trial};
use crate::probe::{SLOWER, least_growth};

/// A slow pace for making, copying and checking memory, and for launching.
const BYTES_PER_SECOND: u64 = 50 << 20;
const LAUNCHES_PER_SECOND: u64 = 2000;

/// The program's name, its text, and that of `run.sh`.
pub fn print(
    device: &Device,
    failure: &Failure,
    trial: Trial,
) -> anyhow::Result<(&'static str, String, String)> {
    let (cuda, verdict) = (device.api == Api::Cuda, failure.verdict);
    let wanted =
        if cuda { device.name.clone() } else { format!("{}: {}", device.platform, device.name) };
    let on_device = failure.error == Quantity::DeviceMemory.to_string();
    let quantity = if on_device { Quantity::DeviceMemory } else { Quantity::HostMemory };
    let (own, seconds) = match trial {
        Trial::Fill(fill) => (
            context! {
                fill => Serde(fill),
                guard => if fill.tight { 0 } else { GUARD },
                rows => fill.rows().unwrap_or(1),
                risky => fill.may_hang_a_gpu(),
            },
            fill.room() / BYTES_PER_SECOND,
        ),
        Trial::Soak(soak) => (
            context! { soak => Serde(soak), on_device, least => least_growth(quantity) },
            soak.size / LAUNCHES_PER_SECOND,
        ),
        Trial::Capacity(capacity) => (
            context! { capacity => Serde(capacity), steps => capacity.steps().to_vec(), slower => SLOWER },
            capacity.size / BYTES_PER_SECOND,
        ),
    };
    let program = context! {
        title => literal::comment(&failure.title),
        wanted => literal::string(&wanted),
        cuda,
        gpu => device.kind == DeviceKind::Gpu,
        memory => trial.memory().to_string(),
        // A smaller device may refuse the trial, so an error is the fault only where the finding is one.
        status => if matches!(verdict, Verdict::ApiError | Verdict::ResourceError) { 1 } else { 2 },
        ..own
    };
    let script = context! {
        cuda,
        builds => vec![""],
        verdict => verdict.to_string(),
        seconds => seconds + if verdict == Verdict::Hang { 15 } else { 90 },
        rusticl => device.platform.contains("rusticl"),
    };
    let program = render(include_str!("probe.jinja"), program)?;
    let script = render(include_str!("script.jinja"), script)?;
    Ok((if cuda { "repro.cu" } else { "repro.c" }, program, script))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use itertools::iproduct;
    use strum::VariantArray;

    use super::*;
    use crate::model::trial::{Capacity, Cycle, Fill, FillCall, Kind, Soak};

    /// A trial of each shape that the template has.
    fn trials(api: Api, memory: Kind) -> Vec<Trial> {
        let calls =
            iproduct!(FillCall::VARIANTS.iter().copied(), [1, 4]).filter(|(call, pattern)| {
                call.api() == api
                    && call.kinds().contains(&memory)
                    && call.patterns().contains(pattern)
            });
        let fill = |(call, pattern)| Fill {
            call,
            memory,
            size: 1200,
            pattern,
            offset: 4,
            zero: false,
            tight: false,
        };
        let soaks = Cycle::VARIANTS.iter().map(|&cycle| Soak { cycle, memory, size: 320 });
        let capacity = Trial::Capacity(Capacity { memory, parts: 3, size: 3 << 20 });
        calls.map(fill).map(Trial::Fill).chain(soaks.map(Trial::Soak)).chain([capacity]).collect()
    }

    /// The exit status and output of the reproducer of a finding on a GPU, run on PoCL if it can be.
    fn run(api: Api, trial: Trial) -> (Option<i32>, String) {
        let dir = tempfile::tempdir().unwrap();
        crate::repro::folder::write_trial(
            dir.path(),
            &Device::nominal(api),
            &Failure::of(Verdict::Mismatch),
            trial,
        )
        .unwrap();
        let mut command = Command::new("sh");
        command.arg(dir.path().join("run.sh")).env("REPRO_DEVICE", "Portable");
        let output = command.output().unwrap();
        (
            output.status.code(),
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into(),
        )
    }

    #[test]
    fn reproducers_show_nothing_on_a_sound_runtime() {
        for memory in [Kind::Buffer, Kind::Svm, Kind::Usm] {
            for trial in trials(Api::OpenCl, memory) {
                let (status, output) = run(Api::OpenCl, trial);
                assert!(
                    status == Some(0) || output.contains("The device has no"),
                    "{trial}: {output}"
                );
            }
        }
    }

    #[test]
    #[ignore = "needs nvcc"]
    fn cuda_reproducers_build() {
        for trial in trials(Api::Cuda, Kind::Buffer) {
            let (status, output) = run(Api::Cuda, trial);
            assert!(status == Some(0) || output.starts_with("line "), "{trial}: {output}");
        }
    }
}
