//! A campaign's results: a dated folder for each night, and every finding that any of them had.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use itertools::Itertools;
use regex::Regex;

use super::{corpus, resume};
use crate::store::{Record, copy_finding, create_dated, is_in_use, is_night, load};
use crate::system::files::entries;

static DATED: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^\d{4}-\d\d-\d\d-\d{6}(-\d+)?$").expect("a valid expression"));

pub struct Nights {
    pub results: PathBuf,
    pub corpus: PathBuf,
    /// How many nights to keep, if not all.
    pub keep: Option<usize>,
}

impl Nights {
    /// The nights that have a record, the latest first. Nothing else in the folder is ever touched.
    fn all(&self) -> Vec<PathBuf> {
        let dated = |path: &PathBuf| {
            DATED.is_match(&path.file_name().unwrap_or_default().to_string_lossy())
        };
        entries(&self.results).filter(|path| dated(path) && is_night(path)).sorted().rev().collect()
    }

    /// The latest night, if it is unfinished and neither foldfuzz nor a target has changed since.
    pub fn resumable(&self) -> Option<PathBuf> {
        let resumable = |record: Record| !record.checkpoint.finished && resume::is_current(&record);
        self.all().into_iter().next().filter(|night| load(night).is_ok_and(resumable))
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
        create_dated(&self.results)
    }

    /// Keeps a finished night's findings for good, and prunes old nights.
    pub fn conclude(&self, night: &Path, record: &Record) -> Result<()> {
        corpus::extend(&self.corpus, record)?;
        self.archive(night, record)?;
        self.keep.map_or(Ok(()), |keep| self.prune(keep))
    }

    /// Copies a night's findings to `findings/`, where no pruning reaches. Files that are there
    /// stay, as they show the fault as it was found.
    fn archive(&self, night: &Path, record: &Record) -> Result<()> {
        record
            .findings
            .iter()
            .try_for_each(|finding| copy_finding(&finding.id, night, &self.results))
    }

    /// Removes all but the latest `keep` nights, and never the next night's baseline.
    fn prune(&self, keep: usize) -> Result<()> {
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
