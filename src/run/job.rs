//! One command's work: its targets, devices and settings.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use itertools::Itertools;

use crate::model::device::{Device, DeviceKind};
use crate::spec::Target;
use crate::store::{Command, Record, Schedule, Settings, Work};
use crate::worker::{Runner, Watchdog};

/// An error of foldfuzz itself, as opposed to one in what it was given.
#[derive(Debug, thiserror::Error)]
#[error("this is a fault of foldfuzz itself: {0}")]
pub struct InternalError(pub String);

pub struct Job {
    pub work: Work,
    pub targets: Vec<Arc<Target>>,
    pub devices: Vec<Device>,
    pub settings: Settings,
    pub schedule: Schedule,
    /// What the user must be told was left out.
    pub notes: Vec<String>,
    /// What was asked for and cannot be done, so that the job cannot pass.
    pub obstacles: Vec<String>,
    /// Set to end the job early, with its reports written.
    pub stop: Arc<AtomicBool>,
    /// Set together with `stop` when `--deadline` has passed.
    pub expired: Arc<AtomicBool>,
}

impl Job {
    pub fn runner(&self, device: &Device) -> Runner {
        // A search can skip a slow build, but a case that the user chose is waited for.
        let build = Duration::from_secs(if matches!(self.work, Work::Search) { 30 } else { 180 });
        let watchdog = Watchdog { fixed: self.settings.timeout, base: Watchdog::BASE, build };
        let memory_cap = self.settings.space.memory_cap(device);
        let (targets, stop) = (self.targets.clone(), self.stop.clone());
        let mut runner = Runner::new(device.clone(), targets, watchdog, memory_cap, stop);
        if self.settings.space.sanitize && !device.interprets_ptx() {
            runner.tools = device.api.dialect().sanitizers.to_vec();
        } else if self.only_watches(device) {
            runner.tools = device.api.dialect().sanitizers[..1].to_vec();
        }
        runner
    }

    /// The record of this job before it has run.
    pub fn record(&self) -> Record {
        let command = match self.work {
            Work::Search => Command::Run,
            Work::Sweep => Command::Sweep,
            Work::Replay(_) => Command::Replay,
            Work::Probe => Command::Probe,
        };
        let mut record = Record::new(command, self.settings.seed);
        record.devices.clone_from(&self.devices);
        record.targets = self.targets.iter().map(|target| target.text.clone()).collect();
        self.notes.iter().for_each(|note| record.note(note));
        record.claim.obstacles.clone_from(&self.obstacles);
        record.checkpoint.shard = self.schedule.shard;
        record
    }

    pub(super) fn device(&self, id: &str) -> Option<&Device> {
        self.devices.iter().find(|device| device.id == id)
    }

    /// The numbers of the targets that a device can run.
    pub fn targets_on(&self, device: &Device) -> Vec<usize> {
        self.targets.iter().positions(|target| target.runs_on(device)).collect()
    }

    pub(super) fn target_named(&self, name: &str) -> Option<usize> {
        self.targets.iter().position(|target| target.name() == name)
    }

    /// Whether a case that hung this device is never run again, since others may be waiting for a GPU.
    pub(super) fn avoids_hangs(&self, device: &Device) -> bool {
        device.kind == DeviceKind::Gpu && !self.schedule.probes.choice.risk_hangs
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    /// Whether `--fail-fast` was given, and there is a new finding.
    pub(super) fn has_failed_fast(&self, record: &Record) -> bool {
        self.settings.fail_fast && record.has_new_finding()
    }

    /// Whether the job was told to stop by a signal or an error, and not by a flag.
    pub(super) fn is_cut_short(&self, record: &Record) -> bool {
        self.is_stopped() && !self.has_failed_fast(record) && !self.has_expired()
    }

    pub(super) fn has_expired(&self) -> bool {
        self.expired.load(Ordering::Relaxed)
    }
}
