//! Starts a job in a new folder, with all that `--resume` will need, and sees it to its end.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result};
use itertools::Itertools;
use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::args::{Flags, Log};
use super::progress::Progress;
use super::{Status, fuzz, warn};
use crate::generate::seeded;
use crate::run::{Course, Job, Settings, Work};
use crate::spec::TargetText;
use crate::store::{self, FORMAT, Folder, Record};
use crate::worker::NamedRuntime;

/// What a command line asks for, beside its flags.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Asked {
    pub command: String,
    /// The targets, cases or campaign file that it names, with whole paths.
    pub named: Vec<String>,
}

impl Asked {
    pub fn new(command: &str, named: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let named = named.into_iter().map(|name| whole(name.as_ref()).to_string_lossy().into());
        Self { command: command.into(), named: named.collect() }
    }
}

/// The one spelling of a path that exists; anything else stays as it is.
pub fn whole(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

/// The contents of `job.json`.
#[derive(Serialize, Deserialize)]
pub struct StoredJob {
    pub format: u32,
    pub version: String,
    pub asked: Asked,
    pub work: Work,
    pub targets: Vec<TargetText>,
    pub settings: Settings,
    pub course: Course,
    pub log_all: bool,
    pub devices: Vec<String>,
    pub runtimes: Vec<NamedRuntime>,
    pub baseline: Option<PathBuf>,
}

/// A job with its folder and its record so far.
pub struct Started {
    pub job: Job,
    pub folder: Folder,
    pub record: Record,
}

pub fn load_baseline(flags: &Flags) -> Result<Option<Record>> {
    let load = |dir| store::load(dir).context("the baseline cannot be used");
    flags.unattended.baseline.as_deref().map(load).transpose()
}

impl Started {
    pub fn new(
        asked: Asked,
        (mut job, notes): (Job, Vec<String>),
        flags: &Flags,
        baseline: Option<&Record>,
        accepted: BTreeMap<String, String>,
        create: impl FnOnce(bool) -> Result<Folder>,
    ) -> Result<Self> {
        let searching = matches!(job.work, Work::Search);
        job.course.shard = flags.unattended.shard;
        if searching && job.course.shard.is_some() && flags.seed.is_none() {
            // Shards cannot confer, but they have the same baseline. A clock would part them at midnight.
            let next = |baseline: &Record| seeded([baseline.seed]).random::<u32>().into();
            job.settings.seed = baseline.map_or(0, next);
        }
        let mut record = job.record(notes);
        record.watch.accepted = accepted;
        baseline.into_iter().for_each(|baseline| record.inherit(baseline));
        let log_all = flags.log == Log::All || !searching;
        let folder = create(log_all)?;
        let stored = StoredJob {
            format: FORMAT,
            version: record.version.clone(),
            asked,
            work: job.work.clone(),
            targets: record.targets.clone(),
            settings: job.settings.clone(),
            course: job.course.clone(),
            log_all,
            devices: flags.selection.devices.clone(),
            runtimes: flags.selection.runtimes.clone(),
            baseline: flags.unattended.baseline.as_deref().map(whole),
        };
        store::write_file(&folder.path().join(store::JOB), serde_json::to_vec(&stored)?)?;
        Ok(Self { job, folder, record })
    }

    /// Runs what is left of the job. `then` gets the folder and the record, once it has finished.
    pub fn finish(self, then: impl FnOnce(&Path, &Record) -> Result<()>) -> Result<Status> {
        let Self { job, folder, record } = self;
        let interrupted: &AtomicBool = &*fuzz::on_interrupt(&job.stop)?;
        let path = folder.path().to_owned();
        if record.checkpoint.finished {
            warn(format!("{} has finished already", path.display()));
        } else {
            let devices = job.devices.iter().map(|device| &device.id).join(", ");
            warn(format!("seed {} on {devices}", job.settings.seed));
        }
        let progress = Progress::new();
        let mut done = job.proceed(folder, record, &|event| progress.show(event));
        drop(progress);
        if done.record.checkpoint.finished {
            done.error = done.error.or_else(|| then(&path, &done.record).err());
        } else if done.error.as_ref().is_none_or(may_pass) {
            warn(format!("to go on, run the command again with --out {} --resume", path.display()));
        }
        fuzz::conclude(done, &path, interrupted)
    }
}

/// Whether an error is the machine's, such as a full disk. A mistake in a target is stored with the job.
fn may_pass(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| cause.is::<std::io::Error>() || cause.is::<csv::Error>())
}

/// The folder that `--out` names. With `--resume`, it may hold a start that recorded nothing.
pub fn new_folder(flags: &Flags, log_all: bool) -> Result<Folder> {
    if let Some(out) = flags.out.as_deref().filter(|_| flags.unattended.resume) {
        store::clear_false_start(out)?;
    }
    Folder::create(flags.out.as_deref(), log_all)
}

/// Runs `run`, `sweep` or `replay`: what is left in its folder, or else the job that `plan` makes.
pub fn execute(
    asked: Asked,
    cases: Option<u64>,
    flags: &Flags,
    plan: impl FnOnce() -> Result<(Job, Vec<String>)>,
) -> Result<Status> {
    let unattended = &flags.unattended;
    anyhow::ensure!(
        flags.out.is_some() || !unattended.resume,
        "--resume needs --out, with the folder to continue"
    );
    let started = match super::resume::reopen(&asked, cases, flags)? {
        Some((started, _)) => started,
        None => {
            let baseline = load_baseline(flags)?;
            let create = |log_all| new_folder(flags, log_all);
            Started::new(asked, plan()?, flags, baseline.as_ref(), BTreeMap::new(), create)?
        }
    };
    started.finish(|_, _| Ok(()))
}
