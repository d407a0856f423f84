//! Runs a job on all its devices side by side, within its budget.

mod avoid;
mod device_loop;
mod errands;
mod failures;
mod health;
pub mod load;
mod probing;
mod recheck;
mod recorder;
mod work;

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use self::device_loop::DeviceLoop;
pub use self::errands::Errands;
use self::failures::Triage;
pub use self::probing::{ProbeJob, ProbeWork};
pub use self::recorder::Recorder;
pub use self::work::{Course, Replay};
use crate::generate::{Space, sweep};
use crate::model::device::Device;
use crate::model::sanitizer::Sanitizer;
use crate::spec::Target;
use crate::store::{Folder, Mode, Record, one_line};
use crate::worker::{self, Runner, Watchdog};
use crate::{report, repro};

const TICK: Duration = Duration::from_millis(20);
const SAVE_EVERY: Duration = Duration::from_secs(2);

/// A fault of foldfuzz itself, as opposed to one in what it was given.
#[derive(Debug, thiserror::Error)]
#[error("this is a fault of foldfuzz itself: {0}")]
pub struct Fault(pub String);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub space: Space,
    pub seed: u64,
    /// How many cases a search makes for each device.
    pub cases: Option<u64>,
    pub time: Option<Duration>,
    pub timeout: Option<Duration>,
    pub fail_fast: bool,
    pub shrink: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Work {
    Search,
    Sweep,
    Replay(Vec<Replay>),
}

pub struct Job {
    pub work: Work,
    pub targets: Vec<Arc<Target>>,
    pub devices: Vec<Device>,
    pub settings: Settings,
    pub course: Course,
    /// Set to end the job early, with its reports written.
    pub stop: Arc<AtomicBool>,
}

/// What a job tells its user while it runs.
pub enum Event {
    Progress { cases: u64, findings: usize, done: f64 },
    Studying(String),
    Found(String),
}

/// What the lanes of a job have in common.
struct Shared<'a> {
    job: &'a Job,
    recorder: Mutex<Recorder>,
    /// One for each target.
    triages: Vec<Mutex<Triage>>,
    events: &'a (dyn Fn(Event) + Sync),
}

impl Shared<'_> {
    fn recorder(&self) -> MutexGuard<'_, Recorder> {
        self.recorder.lock().expect("no panic while locked")
    }
}

/// A finished job.
pub struct Done {
    pub record: Record,
    /// What went wrong, if something did. The reports were still written, if they could be.
    pub error: Option<anyhow::Error>,
}

impl Job {
    pub fn runner(&self, device: &Device) -> Runner {
        // A search has other things to try while a compiler struggles; a chosen case is waited for.
        let build = Duration::from_secs(if matches!(self.work, Work::Search) { 30 } else { 180 });
        let watchdog = Watchdog { fixed: self.settings.timeout, base: Watchdog::BASE, build };
        let memory_cap = self.settings.space.memory_cap(device);
        let mut runner = Runner::new(
            device.clone(),
            self.targets.clone(),
            watchdog,
            memory_cap,
            self.stop.clone(),
        );
        if self.settings.space.sanitize {
            runner.tools = Sanitizer::all(device.api).to_vec();
        }
        runner
    }

    /// Runs the job and writes its reports. `notes` are recorded with it.
    pub fn execute(
        &self,
        folder: Folder,
        notes: Vec<String>,
        events: &(dyn Fn(Event) + Sync),
    ) -> Done {
        self.proceed(folder, self.record(notes), events)
    }

    /// The record of this job before it has run.
    pub fn record(&self, notes: Vec<String>) -> Record {
        let mode = match self.work {
            Work::Search => Mode::Run,
            Work::Sweep => Mode::Sweep,
            Work::Replay(_) => Mode::Replay,
        };
        let mut record = Record::new(mode, self.settings.seed);
        record.devices.clone_from(&self.devices);
        record.targets = self.targets.iter().map(|target| target.text.clone()).collect();
        notes.into_iter().for_each(|note| record.note(note));
        record.checkpoint.shard = self.course.shard;
        record
    }

    /// Runs what `record` does not yet account for, and writes the reports.
    pub fn proceed(&self, folder: Folder, record: Record, events: &(dyn Fn(Event) + Sync)) -> Done {
        let recorder = Mutex::new(Recorder { record, folder, cells: 0 });
        let shared = Shared {
            job: self,
            recorder,
            triages: self.targets.iter().map(|_| Mutex::default()).collect(),
            events,
        };

        let finished = shared.recorder().record.checkpoint.finished;
        let worked = if finished { Ok(()) } else { self.run(&shared) };
        let mut recorder =
            shared.recorder.into_inner().unwrap_or_else(|poisoned| poisoned.into_inner());
        recorder.record.checkpoint.finished |=
            worked.is_ok() && !self.is_cut_short(&recorder.record);
        let written = recorder.finish();
        Done { record: recorder.record, error: worked.and(written).err() }
    }

    fn run(&self, shared: &Shared) -> Result<()> {
        shared.recorder().save()?;
        shared.recall()?;
        let unbuilt = self.supervise(shared)?;
        self.check_built(&unbuilt, &mut shared.recorder().record)?;
        shared.run_errands()
    }

    /// Whether the job was told to stop by a signal or an error, and not by `--fail-fast`.
    fn is_cut_short(&self, record: &Record) -> bool {
        self.stop.load(Ordering::Relaxed) && !(self.settings.fail_fast && record.has_new_finding())
    }

    /// Runs a lane for each device. Gives, for each, the targets that never built there.
    fn supervise(&self, shared: &Shared) -> Result<Vec<HashMap<usize, String>>> {
        let give_up = |_: &anyhow::Error| self.stop.store(true, Ordering::Relaxed);
        std::thread::scope(|scope| {
            scope.spawn(worker::pocl_cache::prune);
            let start = |device| {
                scope.spawn(move || DeviceLoop::new(shared, device).work().inspect_err(give_up))
            };
            let loops: Vec<_> = self.devices.iter().map(start).collect();
            let (total, mut saved, mut saving) = (self.cells(), Instant::now(), Ok(()));
            while !loops.iter().all(|device_loop| device_loop.is_finished()) {
                std::thread::sleep(TICK);
                let mut recorder = shared.recorder();
                if saved.elapsed() > SAVE_EVERY && saving.is_ok() {
                    saving = recorder.save().inspect_err(give_up);
                    saved = Instant::now();
                }
                let Record { seconds, ref findings, .. } = recorder.record;
                let (cases, findings) = (recorder.record.cases(), findings.len());
                let by_time = self.settings.time.map(|time| seconds / time.as_secs_f64());
                let by_count = self
                    .settings
                    .cases
                    .map(|count| cases as f64 / count as f64 / loops.len() as f64);
                let done = by_time
                    .into_iter()
                    .chain(by_count)
                    .chain(total.map(|total| recorder.cells as f64 / total as f64));
                let done = done.fold(0.0, f64::max);
                drop(recorder);
                (shared.events)(Event::Progress { cases, findings, done });
            }
            let join = |device_loop: std::thread::ScopedJoinHandle<_>| {
                device_loop
                    .join()
                    .unwrap_or_else(|_| Err(Fault("a device's thread panicked".into()).into()))
            };
            let unbuilt: Vec<Result<_>> = loops.into_iter().map(join).collect();
            saving.and(unbuilt.into_iter().collect())
        })
    }

    /// The number of shapes on all devices, if it is known.
    fn cells(&self) -> Option<u64> {
        let runs = |device: &Device, target: &Target| target.api() == device.api;
        let on = |device: &Device| match &self.work {
            Work::Search => None,
            Work::Sweep => Some(sweep::cells(
                &self
                    .targets
                    .iter()
                    .filter(|target| runs(device, target))
                    .cloned()
                    .collect::<Vec<_>>(),
                &self.settings.space,
            )),
            Work::Replay(replays) => Some(
                replays.iter().filter(|replay| runs(device, &self.targets[replay.target])).count()
                    as u64,
            ),
        };
        self.devices.iter().map(on).sum()
    }

    /// A user's target that builds on no device is bad input. One that builds on some is only noted.
    fn check_built(&self, unbuilt: &[HashMap<usize, String>], record: &mut Record) -> Result<()> {
        let mut result = Ok(());
        for (number, target) in self.targets.iter().enumerate() {
            let loops =
                self.devices.iter().zip(unbuilt).filter(|(device, _)| device.api == target.api());
            let logs: Vec<_> = loops.map(|(device, logs)| (device, logs.get(&number))).collect();
            let nowhere = logs.iter().all(|(_, log)| log.is_some())
                && (!target.is_built_in() || self.targets.len() == 1);
            for (device, log) in logs.into_iter().filter_map(|(device, log)| Some((device, log?))) {
                let problem = format!("{} does not build on {}", target.name(), device.id);
                match nowhere {
                    true => result = result.and(Err(anyhow!("{problem}:\n{}", log.trim_end()))),
                    false => record.note(format!("{problem}: {}", one_line(log, 200))),
                }
            }
        }
        result
    }
}

/// Writes an output folder's reports and missing reproducers again, from its record alone.
pub fn rebuild(dir: &Path, record: &Record) -> Result<()> {
    report::write_all(dir, record)?;
    for finding in &record.findings {
        let folder = dir.join("findings").join(&finding.id);
        // A reproducer that is there may have been edited, to try a cure.
        let whole = folder.join("run.sh").exists()
            && ["c", "cu", "cpp", "py"]
                .iter()
                .any(|end| folder.join("repro").with_extension(end).exists());
        if let (false, Some(text), Some(device)) =
            (whole, record.target(&finding.target), record.device(&finding.device))
        {
            repro::write(&folder, &Target::new(text.clone())?, device, finding)?;
        }
        if let (false, Some(tried), Some(device)) =
            (whole, &finding.probed, record.device(&finding.device))
        {
            tried.trial.check().map_err(|problem| anyhow!("{}: {problem}", finding.id))?;
            repro::write_trial(&folder, device, tried.trial, finding)?;
        }
    }
    Ok(())
}
