//! Takes a job through its phases, and meanwhile saves its record and reports its progress.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use itertools::Itertools;

use super::device_loop::DeviceLoop;
use super::job::{InternalError, Job};
use super::recorder::Recorder;
use super::shared::{Event, Shared};
use super::{probe_loop, recheck};
use crate::model::api::Api;
use crate::store::{Folder, Record, Work, one_line};
use crate::worker;

const TICK: Duration = Duration::from_millis(20);
const SAVE_EVERY: Duration = Duration::from_secs(2);

/// A job with its folder and its record so far.
pub struct Started {
    pub job: Job,
    pub folder: Folder,
    pub record: Record,
}

impl Started {
    /// Runs what the record does not yet account for, and writes the reports, even after an error.
    /// A run that has come to its end is saved as finished only after `keep`, so that a kill before
    /// then leaves all of that to be done again.
    pub fn finish(
        self,
        events: &(dyn Fn(Event) + Sync),
        keep: impl FnOnce(&Path, &Record) -> Result<()>,
    ) -> (Record, Option<anyhow::Error>) {
        let Self { job, folder, record } = self;
        let finished = record.checkpoint.finished;
        let shared = Shared { job: &job, recorder: Recorder::new(record, folder).into(), events };
        let worked = if finished { Ok(()) } else { run(&shared) };
        let mut recorder = shared.recorder.into_inner().unwrap_or_else(|it| it.into_inner());
        let record = &mut recorder.record;
        if job.has_expired() {
            record.note("--deadline ended the run");
        }
        for id in record.tracking.accepted.clone().into_keys() {
            if record.findings.iter().all(|finding| finding.id != id) {
                record.note(format!("the accepted id {id} matches no finding"));
            }
        }
        // Only a search has no end but its budget.
        let ended = finished
            || worked.is_ok()
                && !job.is_cut_short(record)
                && (job.work == Work::Search || !job.has_expired());
        let written = recorder.save().and_then(|()| {
            recorder.record.checkpoint.finished = ended;
            recorder.write_reports()?;
            if ended { keep(recorder.folder.path(), &recorder.record) } else { Ok(()) }
        });
        let written = written.and_then(|()| recorder.save());
        recorder.record.checkpoint.finished &= written.is_ok();
        (recorder.record, worked.and(written).err())
    }
}

/// The baseline's findings run first, then the rounds on all devices side by side, then the probes.
fn run(shared: &Shared) -> Result<()> {
    let (job, settings) = (shared.job, &shared.job.settings);
    shared.recorder().save()?;
    let triages = &recheck::settle_all(shared)?.into_iter().map(Mutex::new).collect_vec();
    let (cells, devices) = (job.cells(), job.devices.len() as f64);
    let done = |Recorder { record, progress, .. }: &Recorder| {
        let shares = [
            settings.time.map(|time| record.seconds / time.as_secs_f64()),
            settings.cases.map(|count| record.cases() as f64 / count as f64 / devices),
            cells.map(|cells| progress / cells as f64),
        ];
        shares.into_iter().flatten().fold(0.0, f64::max)
    };
    let loops = job.devices.iter().map(|device| || DeviceLoop::new(shared, triages, device).work());
    let unbuilt = thread::scope(|scope| {
        // Walking a full cache takes longer than a short check of a function.
        if job.devices.iter().any(|device| device.api == Api::OpenCl) {
            scope.spawn(worker::pocl_cache::prune);
        }
        supervise(shared, loops, done)
    })?;
    check_built(job, &unbuilt, &mut shared.recorder().record)?;
    let steps = probe_loop::steps(shared);
    let probes = (!steps.is_empty()).then_some(|| probe_loop::run(shared, &steps));
    supervise(shared, probes, |recorder| recorder.progress).map(drop)
}

/// Runs each task in a thread of its own. `done` gives the share of the work that is done.
fn supervise<T: Send>(
    shared: &Shared,
    tasks: impl IntoIterator<Item = impl FnOnce() -> Result<T> + Send>,
    done: impl Fn(&Recorder) -> f64,
) -> Result<Vec<T>> {
    let give_up = |_: &anyhow::Error| shared.job.stop.store(true, Ordering::Relaxed);
    thread::scope(|scope| {
        // Nothing is sent: the channel closes when the last task ends.
        let (alive, ended) = mpsc::channel::<()>();
        let threads = tasks
            .into_iter()
            .zip(std::iter::repeat(alive))
            .map(|(task, alive)| scope.spawn(move || (task().inspect_err(give_up), alive).0));
        let (threads, mut saved, mut saving) = (threads.collect_vec(), Instant::now(), Ok(()));
        while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
            let mut recorder = shared.recorder();
            if saved.elapsed() > SAVE_EVERY && saving.is_ok() {
                saving = recorder.save().inspect_err(give_up);
                saved = Instant::now();
            }
            let (cases, findings) = (recorder.record.cases(), recorder.record.findings.len());
            let progress = Event::Progress { cases, findings, done: done(&recorder) };
            drop(recorder);
            (shared.events)(progress);
        }
        let panicked = |_| Err(InternalError("a device's thread panicked".into()).into());
        let results =
            threads.into_iter().map(|it| it.join().unwrap_or_else(panicked)).collect_vec();
        saving.and(results.into_iter().collect())
    })
}

/// A user's target that builds on no device is an error, except in a campaign, which goes on without
/// it. One that builds on some devices gets a note.
fn check_built(job: &Job, unbuilt: &[HashMap<usize, String>], record: &mut Record) -> Result<()> {
    let mut result = Ok(());
    for (number, target) in job.targets.iter().enumerate() {
        let loops = job.devices.iter().zip(unbuilt).filter(|(device, _)| target.runs_on(device));
        let logs: Vec<_> = loops.map(|(device, logs)| (device, logs.get(&number))).collect();
        let nowhere = logs.iter().all(|(_, log)| log.is_some())
            && (!target.is_built_in() || job.targets.len() == 1);
        for (device, log) in logs.into_iter().filter_map(|(device, log)| Some((device, log?))) {
            let problem = format!("{} does not build on {}", target.name(), device.id);
            match nowhere {
                true if record.tracking.campaign.is_some() => {
                    _ = record
                        .tracking
                        .broken
                        .insert(target.name().into(), format!("{problem}:\n{}", log.trim_end()))
                }
                true => result = result.and(Err(anyhow!("{problem}:\n{}", log.trim_end()))),
                false => record.note(format!("{problem}: {}", one_line(log, 200))),
            }
        }
    }
    result
}
