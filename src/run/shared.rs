//! What the loops of a job have in common, and how they publish a finding.

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, MutexGuard};

use anyhow::{Context, Result};

use super::job::Job;
use super::recorder::Recorder;
use crate::model::finding::{Finding, Reproduced};
use crate::model::outcome::Verdict;
use crate::repro;
use crate::store::finding_folder;

/// What a job tells its user while it runs.
pub enum Event {
    Progress { cases: u64, findings: usize, done: f64 },
    Studying(String),
    Found(String),
}

pub struct Shared<'a> {
    pub job: &'a Job,
    pub recorder: Mutex<Recorder>,
    pub events: &'a (dyn Fn(Event) + Sync),
}

impl Shared<'_> {
    pub fn recorder(&self) -> MutexGuard<'_, Recorder> {
        self.recorder.lock().expect("no panic while locked")
    }

    pub fn note(&self, text: String) {
        self.recorder().record.note(text);
    }

    /// Records a reason why the job cannot pass.
    pub fn obstruct(&self, reason: String) {
        self.recorder().record.claim.obstruct(reason);
    }

    /// Writes a finding's reproducer, and gives its folder.
    pub fn write_reproducer(&self, finding: &Finding) -> Result<PathBuf> {
        let folder = finding_folder(self.recorder().folder.path(), &finding.id);
        let target = self.job.target_named(&finding.target).map(|at| &*self.job.targets[at]);
        let device = self.job.device(&finding.device).context("its device is missing")?;
        repro::write(&folder, target, device, finding).map(|()| folder)
    }

    /// Writes a finding's folder and tries its reproducer, unless `untried` says what to record instead.
    pub fn publish(&self, finding: &mut Finding, untried: Option<Reproduced>) -> Result<()> {
        let job = self.job;
        let device = job.device(&finding.device).expect("a device of the job");
        finding.reproduced = match (self.write_reproducer(finding), untried) {
            (Err(error), _) => Reproduced::CouldNotTell(format!("{error:#}")),
            // The simulator's reproducer replays the finding, which is not yet stored.
            _ if job.is_stopped()
                || device.interprets_ptx()
                || finding.verdict() == Verdict::Hang && job.avoids_hangs(device) =>
            {
                Reproduced::NotTried
            }
            (_, Some(untried)) => untried,
            (Ok(folder), None) => repro::confirm(&folder, device, finding.verdict(), &job.stop),
        };
        self.recorder().publish(finding)?;
        (self.events)(Event::Found(finding.title()));
        Ok(())
    }

    pub fn stop_if_failed_fast(&self) {
        let failed = self.job.has_failed_fast(&self.recorder().record);
        self.job.stop.fetch_or(failed, Ordering::Relaxed);
    }
}
