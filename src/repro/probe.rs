//! Prints a probe's trial as a stand-alone program.

use anyhow::Result;
use minijinja::value::Serde;
use minijinja::{Value, context};

use super::subject::{BYTES_PER_SECOND, Failure};
use super::template::{Files, render, render_c};
use super::toolchain::Toolchain;
use super::{literal, script};
use crate::model::device::{Device, DeviceKind};
use crate::model::trial::{GUARD, Quantity, Trial};
use crate::probe::{SLOWER, least_growth};

/// A slow pace for a soak.
const LAUNCHES_PER_SECOND: u64 = 2000;

pub fn print(device: &Device, failure: &Failure, trial: Trial) -> Result<Files> {
    let Toolchain { files, templates: [_, program_template, kernel_template], memory, .. } =
        Toolchain::of(device.api);
    let on_device = failure.error == Quantity::DeviceMemory.to_string();
    let least = least_growth(if on_device { Quantity::DeviceMemory } else { Quantity::HostMemory });
    let (own, seconds) = match trial {
        Trial::Fill(fill) => (
            context! {
                fill => context! { call => fill.call.to_string(), ..Value::from(Serde(fill)) },
                pattern => literal::list('{', fill.pattern_bytes().iter().map(|it| format!("{it:#x}")), '}'),
                guard => if fill.tight { 0 } else { GUARD },
                rows => fill.rows().filter(|_| fill.call.fills_rows()),
                risky => fill.may_hang_a_gpu(),
            },
            fill.room() / BYTES_PER_SECOND,
        ),
        Trial::Soak(soak) => {
            let own = context! { cycle => soak.cycle.to_string(), size => soak.size };
            (context! { soak => own, on_device, least }, soak.size / LAUNCHES_PER_SECOND)
        }
        Trial::Capacity(capacity) => (
            context! { capacity => Serde(capacity), steps => capacity.steps().to_vec(), slower => SLOWER },
            capacity.size / BYTES_PER_SECOND,
        ),
    };
    let launches = !matches!(trial, Trial::Fill(_));
    let values = context! {
        gpu => device.kind == DeviceKind::Gpu,
        memory => memory.map_or(trial.memory().to_string(), Into::into),
        kernels => launches,
        ..context! { ..failure.values(seconds), ..own }
    };
    let [program, kernel] = files.map(String::from);
    let mut files = vec![(program, render_c(program_template, &values)?)];
    if launches {
        files.push((kernel, render(kernel_template, &values)?));
    }
    files.push(script::print(device, None, values)?);
    Ok(files)
}
