//! The commands that run cases: turns their flags into a job, and its record into an exit status.

use crate::run::load;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use itertools::Itertools;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::args::Flags;
use super::{NothingRan, Status, say};
use crate::generate::{Space, sweep};
use crate::model::api::Api;
use crate::model::outcome::Verdict;
use crate::report;
use crate::run::{Course, Done, Job, Settings, Work};
use crate::spec::{self, Target};
use crate::store::{Mode, Record};

const DEFAULT_TIME: Duration = Duration::from_secs(30);

/// Loads targets, and tells apart those whose files have the same name.
pub fn load_targets(names: &[String]) -> Result<Vec<Arc<Target>>> {
    let building = |name| super::warn(format!("building the adapter of {name}, for the cache"));
    let load = |name| load::load(name, || building(name));
    let mut targets: Vec<Target> = names.iter().map(String::as_str).map(load).try_collect()?;
    let counts = targets
        .iter()
        .unique_by(|target| &target.text.origin)
        .counts_by(|target| target.name().to_owned());
    let mut taken: Vec<(String, String)> = Vec::new();
    for text in
        targets.iter_mut().map(|target| &mut target.text).filter(|text| counts[&text.name] > 1)
    {
        let folder = Path::new(&text.origin).parent().and_then(Path::file_name).unwrap_or_default();
        text.name = format!("{}/{}", folder.to_string_lossy(), text.name);
        while taken.iter().any(|(name, origin)| *name == text.name && *origin != text.origin) {
            text.name.push('+');
        }
        taken.push((text.name.clone(), text.origin.clone()));
    }
    Ok(targets.into_iter().map(Arc::new).collect())
}

impl Flags {
    pub fn space(&self) -> Space {
        let unspecialised =
            std::env::var("POCL_WORK_GROUP_SPECIALIZATION").is_ok_and(|value| value == "0");
        let axes = unspecialised
            .then_some("specialise=off")
            .into_iter()
            .chain(self.axes.as_deref())
            .join(" ");
        Space {
            sizes: self.size.clone(),
            wgs: self.wg.clone(),
            types: self.types.clone(),
            ops: self.ops.clone(),
            axes,
            input: self.input.clone(),
            max_memory: self.max_memory,
            sanitize: self.sanitize,
        }
    }
}

/// The targets of `run` or `sweep`, checked against the flags. With no names, the built-in kernels
/// that suit the flags.
pub fn choose_targets(names: &[String], flags: &Flags) -> Result<Vec<Arc<Target>>> {
    let space = flags.space();
    let targets = load_targets(&if names.is_empty() { spec::built_ins() } else { names.to_vec() })?;
    let (fit, no_plan): (Vec<_>, Vec<_>) =
        targets.into_iter().unique_by(|target| target.text.origin.clone()).partition(|target| {
            !space.reductions(target).is_empty()
                && (!names.is_empty() || space.check(target).is_ok())
        });
    if fit.is_empty() {
        space.check(&no_plan[0]).map_err(|message| anyhow!(message))?;
        let offers = |target: &Arc<Target>| {
            let types =
                target.reductions().iter().map(|reduction| reduction.element).unique().join(" ");
            format!(
                "{} has {types} with {}",
                target.name(),
                target.reductions().iter().map(|reduction| reduction.op).unique().join(" ")
            )
        };
        bail!(
            "no target has a type and operator that --type and --op allow; {}",
            no_plan.iter().take(3).map(offers).join("; ")
        );
    }
    Ok(fit)
}

/// Finds the devices for some work, and makes a job of it. The notes say what will be left out.
pub fn plan(
    work: Work,
    targets: Vec<Arc<Target>>,
    cases: Option<u64>,
    flags: &Flags,
) -> Result<(Job, Vec<String>)> {
    let space = flags.space();
    targets
        .iter()
        .try_for_each(|target| space.check(target))
        .map_err(|message| anyhow!(message))?;
    if matches!(work, Work::Sweep) {
        ensure!(
            space.sizes.is_some() && space.wgs.is_some(),
            "there is no sweep to resume, and a new one needs --size and --wg"
        );
        let cells = sweep::cells(&targets, &space);
        ensure!(
            cells <= sweep::MAX_CELLS,
            "this grid has {cells} cells, and a sweep may have at most {}; `run` draws from lists of any length",
            sweep::MAX_CELLS
        );
    }
    let mut languages = targets.iter().map(|target| target.api()).unique().collect_vec();
    if targets.is_empty() {
        // Only probes are left, and they run anywhere.
        languages = vec![Api::OpenCl, Api::Cuda];
    }
    let mut found = flags.selection.choose(&languages, flags.sanitize)?;
    let stranded = targets.iter().filter(|target| {
        !target.is_built_in() && found.devices.iter().all(|device| device.api != target.api())
    });
    found.notes.extend(
        stranded
            .map(|target| {
                format!("{} was not run: there is no {} device", target.name(), target.api())
            })
            .collect_vec(),
    );
    let searching = matches!(work, Work::Search);
    let settings = Settings {
        space,
        seed: flags
            .seed
            .unwrap_or_else(|| if searching { rand::random::<u32>().into() } else { 0 }),
        cases,
        time: flags.time.or((searching && cases.is_none()).then_some(DEFAULT_TIME)),
        timeout: flags.timeout,
        fail_fast: flags.fail_fast,
        shrink: !flags.no_shrink,
    };
    let (devices, course) = (found.devices, Course::default());
    Ok((Job { work, targets, devices, settings, course, stop: Arc::default() }, found.notes))
}

/// Makes a signal set `stop`, and the flag that is returned. A second signal ends the process.
pub fn on_interrupt(stop: &Arc<AtomicBool>) -> Result<Arc<AtomicBool>> {
    let interrupted = Arc::<AtomicBool>::default();
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        if signal == SIGINT {
            signal_hook::flag::register_conditional_shutdown(
                signal,
                Status::Interrupted as i32,
                interrupted.clone(),
            )?;
        }
        // Under nohup, a hang-up is to be ignored.
        if signal != SIGHUP || console::user_attended_stderr() {
            signal_hook::flag::register(signal, interrupted.clone())?;
            signal_hook::flag::register(signal, stop.clone())?;
        }
    }
    Ok(interrupted)
}

/// Prints a finished job's report, and gives its exit status.
pub fn conclude(done: Done, path: &Path, interrupted: &AtomicBool) -> Result<Status> {
    if done.error.is_none() || !done.record.findings.is_empty() {
        say(report::console(&done.record, console::colors_enabled()).trim_end());
        say(format!("Reports: {}", path.join("report.html").display()));
    }
    match done.error {
        Some(error) => Err(error),
        None if interrupted.load(Ordering::Relaxed) => Ok(Status::Interrupted),
        None => status(&done.record),
    }
}

pub fn status(record: &Record) -> Result<Status> {
    // A refusal is an answer to someone who asked for that very case.
    let answered = record.mode != Mode::Run && record.verdicts.contains_key(&Verdict::Refused);
    // There may be more shards than rounds.
    let idle = record.checkpoint.shard.is_some_and(|shard| shard.index > 0)
        && record.verdicts.is_empty()
        && record.watch.set_aside.is_empty();
    if record.has_new_finding() {
        Ok(Status::Found)
    } else if record.cases() > 0 || answered || idle {
        Ok(Status::Clean)
    } else {
        Err(NothingRan(
            "no case could run; the lines above and the `detail` column of cases.csv say why"
                .into(),
        )
        .into())
    }
}
