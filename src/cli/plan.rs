//! Turns targets and flags into a job.

use std::collections::HashMap;
use std::env;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, bail, ensure};
use itertools::{Itertools, chain};
use rayon::prelude::*;

use super::args::{Flags, Selection, TrialFlags};
use super::console::warn;
use super::exit::NothingRan;
use super::targets::types_and_ops;
use crate::generate::{Space, sweep};
use crate::model::api::Api;
use crate::model::device::Device;
use crate::model::shape::Dim;
use crate::model::trial::Probe;
use crate::probe::Choice;
use crate::run::{Job, load, returns};
use crate::spec::{self, List, Target};
use crate::store::{Schedule, Settings, Work};
use crate::worker::{self, Found};

const DEFAULT_TIME: Duration = Duration::from_secs(30);

/// A probe tries every size with each call and pattern and stores every trial, so sizes are
/// limited.
const MAX_PROBE_SIZES: u64 = 1024;

/// Loads targets, and tells apart those whose files have the same name.
pub fn load_targets(names: &[String], flags: &Flags) -> Result<Vec<Arc<Target>>> {
    let building = |name| warn(format!("building the adapter of {name}, for the cache"));
    let load = |name| load::load(name, &flags.invariant, || building(name));
    let loaded: Vec<_> = names.par_iter().map(String::as_str).map(load).collect();
    let mut targets: Vec<Target> = loaded.into_iter().try_collect()?;
    let texts = targets.iter().map(|target| &target.text).unique_by(|text| &text.origin);
    let shared = texts.map(|text| text.name.clone()).duplicates().collect_vec();
    let mut origins = HashMap::new();
    for Target { text, .. } in targets.iter_mut().filter(|it| shared.contains(&it.text.name)) {
        let folder = Path::new(&text.origin).parent().and_then(Path::file_name).unwrap_or_default();
        text.name = format!("{}/{}", folder.display(), text.name);
        while *origins.entry(text.name.clone()).or_insert(text.origin.clone()) != text.origin {
            text.name.push('+');
        }
    }
    Ok(targets.into_iter().map(Arc::new).collect())
}

impl Flags {
    pub fn space(&self) -> Space {
        let off = env::var("POCL_WORK_GROUP_SPECIALIZATION").is_ok_and(|value| value == "0");
        let axes = chain(off.then_some("specialise=off"), self.axes.as_deref()).join(" ");
        Space {
            sizes: self.size.clone(),
            wgs: self.wg.clone(),
            rows: self.rows.clone(),
            inner: self.inner.clone(),
            dims: self.dims.iter().cloned().collect(),
            types: self.types.clone(),
            ops: self.ops.clone(),
            axes,
            input: self.input.clone(),
            max_memory: self.max_memory,
            sanitize: self.sanitize,
        }
    }
}

/// A dimension that the flags give values for, but that the target does not have.
fn lacks(target: &Target, space: &Space) -> Option<String> {
    let names = target.named_dims().map(|dim| dim.name).collect_vec();
    let has = |dim: Dim| match dim {
        Dim::Size | Dim::Rows | Dim::Inner if !names.is_empty() => {
            names.contains(&&*dim.to_string())
        }
        _ => target.dims().contains(&dim),
    };
    let name = target.name();
    if let Some(dim) = space.dims.keys().find(|dim| !names.contains(&dim.as_str())) {
        let own = if names.is_empty() { "none".into() } else { names.join(", ") };
        return Some(format!("--dim names `{dim}`, but the named dimensions of {name} are {own}"));
    }
    let dim = Dim::SIDES.into_iter().find(|&dim| space.list(dim).is_some() && !has(dim))?;
    let key = if names.is_empty() { "shape" } else { "dims" };
    Some(format!("--{dim} was given, but {name} has no `{dim}`; see `{key}` in its target file"))
}

/// The targets of `run` or `sweep`, checked against the flags. With no names, the built-in kernels
/// that suit the flags. A search also covers those that a target lists in `also`, where they suit.
pub fn choose_targets(work: &Work, names: &[String], flags: &Flags) -> Result<Vec<Arc<Target>>> {
    let space = flags.space();
    let mut all = if names.is_empty() { spec::built_ins() } else { names.to_vec() };
    for name in names.iter().filter(|_| *work == Work::Search) {
        all.extend_from_slice(spec::load_with(name, &flags.invariant)?.companions());
    }
    // A target that was not named is left out if it lacks something that `--invariant` names.
    let suits = |name: &String| {
        let nameable = spec::load(name).map(|it| it.nameable()).unwrap_or_default();
        names.contains(name) || flags.invariant.iter().all(|entry| nameable.contains(&entry.trim()))
    };
    if !flags.invariant.is_empty() && all.iter().any(suits) {
        all.retain(suits);
    }
    let targets = load_targets(&all, flags)?;
    let implied = all.len() > names.len();
    let (fit, unfit): (Vec<_>, Vec<_>) =
        targets.into_iter().unique_by(|target| target.text.origin.clone()).partition(|target| {
            !space.reductions(target).is_empty()
                && (!implied || space.check(target).is_ok() && lacks(target, &space).is_none())
        });
    if fit.is_empty() {
        space.check(&unfit[0]).map_err(Error::msg)?;
        let offers = |target: &Arc<Target>| {
            let [types, ops] = types_and_ops(target);
            format!("{} has {types} with {ops}", target.name())
        };
        bail!(
            "no target has a type and operator that --type and --op allow; {}",
            unfit.iter().take(3).map(offers).join("; ")
        );
    }
    Ok(fit)
}

/// A sentence for each device and runtime that was asked for and is not here.
fn absent_devices(selection: &Selection, chosen: &[Device]) -> Result<Vec<String>> {
    let absent = |devices: &[Device]| {
        let has = |icd: &String| devices.iter().any(|it| it.address.icd.as_ref() == Some(icd));
        let runtimes = selection.runtimes.iter().filter(|runtime| !has(&runtime.icd));
        let texts =
            selection.devices.iter().filter(|text| !devices.iter().any(|it| it.matches(text)));
        let texts = texts.map(|text| format!("no device matches `{text}`"));
        texts
            .chain(runtimes.map(|it| format!("the runtime {} has no device", it.name)))
            .collect_vec()
    };
    if absent(chosen).is_empty() {
        return Ok(Vec::new());
    }
    // A device may exist and still not be chosen: it has no target, or a sanitizer replaced it.
    let mut all = worker::discover(&Api::with_devices(), &selection.runtimes)?.devices;
    all.extend_from_slice(chosen);
    let absent = absent(&all);
    if !all.iter().any(|device| selection.wants(device)) {
        let ids = all.iter().map(|device| &device.id).unique().join(", ");
        bail!(NothingRan(format!("{}; the devices are {ids}", absent.join("; "))));
    }
    Ok(absent)
}

/// Finds the devices for some work, and makes a job of it.
pub fn plan(work: Work, targets: Vec<Arc<Target>>, flags: &Flags) -> Result<Job> {
    // No sanitizer checks a probe.
    let space = Space { sanitize: flags.sanitize && !targets.is_empty(), ..flags.space() };
    targets.iter().try_for_each(|target| space.check(target)).map_err(Error::msg)?;
    if let Some(lacking) =
        targets.iter().map(|target| lacks(target, &space)).collect::<Option<Vec<_>>>()
        && let Some(problem) = lacking.first()
    {
        bail!("{problem}");
    }
    if matches!(work, Work::Sweep) {
        ensure!(
            space.sizes.is_some() && space.wgs.is_some()
                || !space.dims.is_empty()
                    && (space.wgs.is_some() || targets.iter().all(|it| it.only_auto())),
            "there is no sweep to resume, and a new one needs --size and --wg, or --dim in place of --size"
        );
        if let Some(target) = targets.iter().find(|target| target.generates()) {
            bail!("{} has no one kernel to sweep; give `run` the sizes", target.name());
        }
        let cells = sweep::cells(&targets, None, &space);
        ensure!(
            cells <= sweep::MAX_CELLS,
            "this grid has {cells} cells, and a sweep may have at most {}; `run` draws from lists of any length",
            sweep::MAX_CELLS
        );
    }
    let mut languages = targets.iter().map(|target| target.api()).unique().collect_vec();
    if targets.is_empty() {
        // Only probes are left, and they run anywhere.
        languages =
            Api::with_devices().into_iter().filter(|api| api.dialect().has_probes).collect();
    }
    let wanted =
        |device: &Device| device.takes_probes() || targets.iter().any(|it| it.runs_on(device));
    let Found { mut devices, mut notes, .. } =
        flags.selection.choose(&languages, space.sanitize, wanted)?;
    // A count of cases is for each device, and would take a simulator too long.
    let is_own_kernel = |it: &Arc<Target>| !it.is_built_in() && !it.is_library();
    if flags.seeks_races
        && flags.cases.is_none()
        && !space.sanitize
        && targets.iter().all(is_own_kernel)
    {
        flags.selection.add_race_detector(&mut devices, &mut notes);
    }
    let mut obstacles = absent_devices(&flags.selection, &devices)?;
    for target in targets.iter().filter(|target| !target.is_built_in()) {
        let (name, api) = (target.name(), target.api());
        if devices.iter().all(|device| !target.runs_on(device)) {
            obstacles.push(format!("{name} was not run: there is no {api} device"));
        }
    }
    let learn = |target| returns::learn(target, &devices, &space, flags.timeout);
    let targets = targets.into_iter().map(learn).try_collect()?;
    let (searching, cases) = (work == Work::Search, flags.cases);
    let seed = flags.seed.unwrap_or(if searching { rand::random::<u32>().into() } else { 0 });
    let time = flags.time.or((searching && cases.is_none()).then_some(DEFAULT_TIME));
    let &Flags { timeout, fail_fast, no_shrink, max_memory, risk_hangs, .. } = flags;
    let settings = Settings { space, seed, cases, time, timeout, fail_fast, shrink: !no_shrink };
    let TrialFlags { memory: kinds, skip: skips } = flags.trials.clone();
    let mut schedule = Schedule { shard: flags.unattended.shard, ..Schedule::default() };
    schedule.probes.choice = Choice { sizes: Vec::new(), kinds, skips, risk_hangs, max_memory };
    schedule.probes.time = time.filter(|_| !searching);
    Ok(Job {
        work,
        targets,
        devices,
        settings,
        schedule,
        notes,
        obstacles,
        stop: Arc::default(),
        expired: Arc::default(),
    })
}

pub fn plan_probe(probe: Probe, flags: &Flags) -> Result<Job> {
    if let Some(sizes) = &flags.size {
        ensure!(sizes.count() <= MAX_PROBE_SIZES, "a probe takes at most {MAX_PROBE_SIZES} sizes");
        ensure!(!sizes.contains(0), "a probe's --size must be at least 1");
    }
    let mut job = plan(Work::Probe, Vec::new(), flags)?;
    job.schedule.probes.searches.push(probe);
    job.schedule.probes.choice.sizes = flags.size.iter().flat_map(List::values).collect();
    Ok(job)
}
