//! `foldfuzz targets`: lists the built-in kernels and libraries.

use anyhow::Result;
use itertools::Itertools;
use rayon::prelude::*;

use super::console::say;
use crate::model::api::Api;
use crate::run::load;
use crate::spec::{self, Target};
use crate::worker;

/// A target's types and its operators, each as words.
pub fn types_and_ops(target: &Target) -> [String; 2] {
    let all = || target.reductions().iter();
    [
        all().map(|it| it.element).unique().sorted().join(" "),
        all().map(|it| it.op).unique().join(" "),
    ]
}

pub fn list(all: bool) -> Result<()> {
    let names = [
        spec::built_ins(),
        spec::embedded_in("gen"),
        if all { spec::examples() } else { Vec::new() },
    ]
    .concat();
    let width = names.iter().map(String::len).max().unwrap_or(0);
    let show = |target: &Target, detail: String| {
        let (name, description) = (target.name(), target.description());
        say(format!("{name:width$}  {description}\n{:width$}    {detail}", ""));
    };
    for name in names {
        let target = spec::load(&name)?;
        show(&target, types_and_ops(&target).join(": "));
    }
    let targets: Vec<_> = load::built_ins().iter().map(|name| spec::load(name)).try_collect()?;
    let devices = worker::discover(&Api::with_devices(), &[])?.devices;
    let lacks: Vec<_> = targets.par_iter().map(load::lacks).collect();
    for (target, lacks) in targets.iter().zip(lacks) {
        let api = target.api();
        let no_device = api.dialect().has_devices && devices.iter().all(|it| !target.runs_on(it));
        let lacks = lacks.into_iter().chain(no_device.then(|| format!("there is no {api} device")));
        let state = match lacks.collect_vec().join("; ") {
            lacks if lacks.is_empty() => "usable".into(),
            lacks => format!("not usable: {lacks}"),
        };
        show(target, state);
    }
    Ok(())
}
