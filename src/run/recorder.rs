//! Writes results and findings to a run's record and its output folder.

use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::model::case::Case;
use crate::model::finding::{Finding, Status};
use crate::model::outcome::Outcome;
use crate::model::trial::Tried;
use crate::spec::Target;
use crate::store::{Folder, Record, finding_folder, write_summary};
use crate::{report, repro};

pub struct Recorder {
    pub record: Record,
    pub folder: Folder,
    /// How many shapes of a sweep or replay are done, or what share of a probe is.
    pub progress: f64,
}

impl Recorder {
    pub fn new(record: Record, folder: Folder) -> Self {
        Self { record, folder, progress: 0.0 }
    }

    /// `names` are the target's and the device's.
    pub fn enter(&mut self, names: [&str; 2], cases: &[Case], outcomes: &[Outcome]) -> Result<()> {
        self.progress += cases.chunk_by(|a, b| a.shape.dense() == b.shape.dense()).count() as f64;
        self.folder.log(names, cases.iter().zip(outcomes), false)?;
        self.record.add(names[0], names[1], cases, outcomes);
        Ok(())
    }

    pub fn enter_trial(&mut self, tried: &Tried) -> Result<()> {
        let Tried { device, trial, outcome, .. } = tried;
        self.folder.log([&trial.probe().target(), device], [(trial, outcome)], true)?;
        *self.record.verdicts.entry(outcome.verdict).or_default() += 1;
        self.record.trials.push(tried.clone());
        Ok(())
    }

    pub fn update<'a>(&mut self, findings: impl IntoIterator<Item = &'a Finding>) {
        for finding in findings {
            let finding = Finding { status: self.record.status_of(&finding.id), ..finding.clone() };
            match self.record.findings.iter_mut().find(|known| known.id == finding.id) {
                Some(known) => *known = finding,
                None => self.record.findings.push(finding),
            }
        }
    }

    /// Removes a finding that has turned out to be the one named `successor`.
    pub fn withdraw(&mut self, id: &str, successor: &str) -> Result<()> {
        let record = &mut self.record;
        record.findings.retain(|finding| finding.id != id);
        record.checkpoint.failures.remove(id);
        record.tracking.rechecks.remove(id);
        record.matrices.rename(id, successor);
        self.save()?;
        let _ = fs::remove_dir_all(finding_folder(self.folder.path(), id));
        Ok(())
    }

    /// Puts a new finding on disk at once, so that it can be read while the run goes on.
    pub fn publish(&mut self, finding: &Finding) -> Result<()> {
        self.update([finding]);
        report::write_finding(self.folder.path(), &self.record, finding)?;
        self.save()
    }

    pub fn save(&mut self) -> Result<()> {
        self.folder.save(&mut self.record)
    }

    /// Writes the reports, with the new findings first.
    pub fn write_reports(&mut self) -> Result<()> {
        self.record.findings.sort_by_key(|finding| finding.status != Status::New);
        report::write_all(self.folder.path(), &self.record)
    }
}

/// Writes an output folder's reports and missing reproducers again, from its record alone.
pub fn rebuild(dir: &Path, record: &Record) -> Result<()> {
    report::write_all(dir, record)?;
    write_summary(dir, record)?;
    for finding in &record.findings {
        let (folder, text) = (finding_folder(dir, &finding.id), record.target(&finding.target));
        // A reproducer that is there may have been edited, to try a fix.
        if !repro::is_written(&folder)
            && (text.is_some() || finding.test.trial().is_some())
            && let Some(device) = record.device(&finding.device)
        {
            let target = text.cloned().map(Target::new).transpose()?;
            repro::write(&folder, target.as_ref(), device, finding)?;
        }
    }
    Ok(())
}
