//! A campaign's results: a dated folder for each night, and every finding that any of them had.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use itertools::Itertools;
use regex::Regex;
use serde_json::Value;

use super::folder::{create_dated, is_in_use};
use super::{JOB, RECORD, Record, load, write_file};

static DATED: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^\d{4}-\d\d-\d\d-\d{6}(-\d+)?$").expect("a valid expression"));

/// Whether a dated folder is a campaign's, since other commands name their folders in the same way.
fn is_night(dir: &Path) -> bool {
    let json = |name: &str| serde_json::from_slice::<Value>(&fs::read(dir.join(name)).ok()?).ok();
    dir.join(RECORD).exists()
        && match json(JOB) {
            Some(job) => job["asked"]["command"] == "campaign",
            // A night that was merged has no job, and neither has a probe.
            None => json("summary.json").is_none_or(|summary| summary["mode"] != "probe"),
        }
}

pub struct Nights(pub PathBuf);

impl Nights {
    /// The nights that have a record, the latest first. Nothing else in the folder is ever touched.
    pub fn all(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let dated = entries.filter(|entry| DATED.is_match(&entry.file_name().to_string_lossy()));
        let paths = dated.map(|entry| entry.path()).filter(|path| is_night(path));
        paths.sorted().rev().collect()
    }

    /// The latest night that came to its end. Only such a one has told its user of its findings.
    pub fn baseline(&self) -> Result<Option<PathBuf>> {
        for night in self.all() {
            if load(&night)?.checkpoint.finished {
                return Ok(Some(night));
            }
        }
        Ok(None)
    }

    /// An empty folder for tonight.
    pub fn begin(&self) -> Result<PathBuf> {
        create_dated(&self.0)
    }

    /// Copies a night's findings to `findings/`, where no pruning reaches. Files that are there
    /// stay, as they show the fault as it was found.
    pub fn archive(&self, night: &Path, record: &Record) -> Result<()> {
        for finding in &record.findings {
            let [from, to] = [night, &self.0].map(|dir| dir.join("findings").join(&finding.id));
            copy_missing(&from, &to)?;
        }
        Ok(())
    }

    /// Removes all but the latest `keep` nights, and never the next night's baseline.
    pub fn prune(&self, keep: usize) -> Result<()> {
        let baseline = self.baseline()?;
        for night in self.all().into_iter().skip(keep) {
            if Some(&night) != baseline.as_ref()
                && !is_in_use(&night)
                && let Ok(record) = load(&night)
            {
                self.archive(&night, &record)?;
                fs::remove_dir_all(&night)
                    .with_context(|| format!("cannot remove {}", night.display()))?;
            }
        }
        Ok(())
    }
}

/// Copies the files of a finding's folder that the other folder lacks.
pub fn copy_missing(from: &Path, to: &Path) -> Result<()> {
    let files = fs::read_dir(from).into_iter().flatten().flatten();
    for file in files.filter(|file| file.path().is_file()) {
        let copy = to.join(file.file_name());
        if !copy.exists() {
            fs::create_dir_all(to).with_context(|| format!("cannot create {}", to.display()))?;
            write_file(&copy, fs::read(file.path())?)?;
            fs::set_permissions(&copy, file.metadata()?.permissions())?;
        }
    }
    Ok(())
}
