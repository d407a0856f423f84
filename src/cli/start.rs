//! Starts a job in a new folder, stores what `--resume` will need, and runs the job.

use std::path::Path;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::args::{Flags, Log};
use super::console::{ProgressDisplay, show_record, warn};
use super::exit::{ExitStatus, on_interrupt};
use super::{deadline, resume};
use crate::campaign::baseline;
use crate::run::{Job, Started};
use crate::store::{self, Folder, Invocation, Record, StoredJob, Work};
use crate::system::files::canonical;

pub fn invocation(command: &str, named: impl IntoIterator<Item = impl AsRef<Path>>) -> Invocation {
    let named = named.into_iter().map(|name| canonical(name).to_string_lossy().into());
    Invocation { command: command.into(), named: named.collect() }
}

/// Runs what is left of the job in `--out`, or else the job that `plan` makes.
pub fn execute(
    invocation: Invocation,
    flags: &Flags,
    plan: impl FnOnce(&Flags) -> Result<Job>,
) -> Result<ExitStatus> {
    deadline::set(flags.unattended.deadline);
    let has_folder = flags.out.is_some() || !flags.unattended.resume;
    ensure!(has_folder, "--resume needs --out, with the folder to continue");
    let started = match resume::reopen(&invocation, flags)? {
        Some((started, _)) => started,
        None => {
            let baseline = load_baseline(flags)?;
            begin(invocation, plan(flags)?, flags, baseline.as_ref())?
        }
    };
    finish(started, |_, _| Ok(()))
}

pub fn load_baseline(flags: &Flags) -> Result<Option<Record>> {
    let load = |dir| store::load(dir).context("the baseline cannot be used");
    flags.unattended.baseline.as_deref().map(load).transpose()
}

pub fn begin(
    invocation: Invocation,
    mut job: Job,
    flags: &Flags,
    baseline: Option<&Record>,
) -> Result<Started> {
    if job.work == Work::Search && job.schedule.shard.is_some() && flags.seed.is_none() {
        job.settings.seed = baseline::shard_seed(baseline);
    }
    let mut record = job.record();
    let own =
        job.targets.iter().filter(|target| !target.is_built_in()).map(|target| &target.text.origin);
    record.tracking.commit =
        own.chain(&invocation.named).unique().find_map(|file| commit_at(Path::new(file)));
    record.tracking.campaign =
        invocation.named.first().filter(|_| invocation.command == "campaign").cloned();
    record.tracking.strict = flags.unattended.strict;
    baseline.into_iter().for_each(|baseline| baseline::inherit(&mut record, baseline));
    if let Some(out) = flags.out.as_deref().filter(|_| flags.unattended.resume) {
        store::clear_false_start(out)?;
    }
    let log_all = flags.log == Log::All || job.work != Work::Search;
    let folder = Folder::create(flags.out.as_deref(), log_all)?;
    folder.save_job(&StoredJob {
        version: record.version.clone(),
        invocation,
        work: job.work.clone(),
        targets: record.targets.clone(),
        settings: job.settings.clone(),
        schedule: job.schedule.clone(),
        log_all,
        devices: flags.selection.devices.clone(),
        runtimes: flags.selection.runtimes.clone(),
        baseline: flags.unattended.baseline.as_ref().map(canonical),
    })?;
    Ok(Started { job, folder, record })
}

/// Runs the rest of a job and prints its report. It is marked as finished only after `keep` has
/// succeeded.
pub fn finish(
    started: Started,
    keep: impl FnOnce(&Path, &Record) -> Result<()>,
) -> Result<ExitStatus> {
    let (job, path) = (&started.job, started.folder.path().to_owned());
    let interrupted = on_interrupt(&job.stop)?;
    deadline::guard(job);
    let devices = job.devices.iter().map(|device| &device.id).join(", ");
    warn(match job.targets.len() {
        _ if started.record.checkpoint.finished => {
            format!("{} has finished already", path.display())
        }
        0 => format!("probing {devices}"),
        _ => format!("seed {} on {devices}", job.settings.seed),
    });
    let progress = ProgressDisplay::new();
    let (record, error) = started.finish(&|event| progress.show(event), keep);
    drop(progress);
    record.tracking.broken.values().for_each(|error| warn(format!("error: {error}")));
    if !record.checkpoint.finished && error.as_ref().is_none_or(is_transient) {
        warn(format!("to go on, run the command again with --out {} --resume", path.display()));
    }
    if error.is_none() || !record.findings.is_empty() {
        show_record(&record, Some(&path));
    }
    match error {
        Some(error) => Err(error),
        None if interrupted.load(Ordering::Relaxed) => Ok(ExitStatus::Interrupted),
        None => ExitStatus::of_record(&record),
    }
}

/// The commit that is checked out where a file is, if git knows of one.
fn commit_at(file: &Path) -> Option<String> {
    let mut git = std::process::Command::new("git");
    let output = git
        .args(["rev-parse", "--short=12", "HEAD"])
        .current_dir(file.parent().filter(|_| file.is_absolute())?)
        .output()
        .ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}

/// Whether an error comes from the machine, such as a full disk, so that resuming may help. A
/// mistake in a target would recur, since the job stores its targets.
fn is_transient(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| cause.is::<std::io::Error>() || cause.is::<csv::Error>())
}
