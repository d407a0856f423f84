//! The run's record and its output folder, which every device's lane writes to.

use anyhow::Result;

use crate::model::case::Case;
use crate::model::finding::Finding;
use crate::model::outcome::Outcome;
use crate::report;
use crate::store::{Folder, Record};

pub struct Recorder {
    pub record: Record,
    pub folder: Folder,
    /// Shapes that have been dealt with, for the progress of a sweep.
    pub cells: u64,
}

impl Recorder {
    pub fn enter(
        &mut self,
        target: &str,
        device: &str,
        cases: &[Case],
        outcomes: &[Outcome],
    ) -> Result<()> {
        self.cells += cases
            .chunk_by(|a, b| (a.shape.size, a.shape.wg) == (b.shape.size, b.shape.wg))
            .count() as u64;
        self.folder.log(target, device, cases, outcomes)?;
        self.record.add(target, device, cases, outcomes);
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

    /// Puts a new finding on disk at once, so that it can be read while the run goes on.
    pub fn publish(&mut self, finding: &Finding) -> Result<()> {
        self.update([finding]);
        report::write_finding(self.folder.path(), &self.record, finding)?;
        self.save()
    }

    pub fn save(&mut self) -> Result<()> {
        self.record.checkpoint.logged = self.folder.mark()?;
        self.folder.save(&self.record)
    }

    pub fn finish(&mut self) -> Result<()> {
        self.save()?;
        report::write_all(self.folder.path(), &self.record)
    }
}
