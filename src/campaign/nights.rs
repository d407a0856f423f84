//! A campaign's results: a dated folder for each night, and every finding that any of them had.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use itertools::Itertools;
use regex::Regex;

use super::{corpus, resume};
use crate::store::{
    Record, campaign_of, copy_finding, create_dated, date, is_finished, is_in_use, is_night, load,
};
use crate::system::files::{canonical, entries};

static DATED: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^\d{4}-\d\d-\d\d-\d{6}(-\d+)?$").expect("a valid expression"));

pub struct Nights {
    /// The campaign's file.
    pub campaign: String,
    pub results: PathBuf,
    pub corpus: PathBuf,
    /// How many nights to keep, if not all.
    pub keep: Option<usize>,
}

impl Nights {
    /// The dated folders of campaigns, the latest first. One from the future is taken for the oldest.
    /// Nothing else in the folder is ever touched.
    fn dated(&self) -> Vec<PathBuf> {
        let (name, now) = (
            |path: &PathBuf| path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            date(),
        );
        let nights =
            entries(&self.results).filter(|path| DATED.is_match(&name(path)) && is_night(path));
        nights.sorted_by_key(|path| (name(path)[..now.len()] <= *now, path.clone())).rev().collect()
    }

    /// Whether a night belongs to this campaign. If the night's campaign file no longer exists, it
    /// was most likely moved; with `certain`, it must then at least have the same name.
    fn owns(&self, night: &Path, record: &Record, certain: bool) -> bool {
        let own = Path::new(&self.campaign);
        campaign_of(night, record).map(PathBuf::from).is_none_or(|file| {
            file == own || !file.exists() && (!certain || file.file_name() == own.file_name())
        })
    }

    /// The latest night that can be read and is not under way, and a note for each later one that cannot.
    pub fn latest(&self) -> (Option<(PathBuf, Record)>, Vec<String>) {
        let mut notes = Vec::new();
        let latest = self.dated().into_iter().filter(|night| !is_in_use(night)).find_map(|night| {
            let record = load(&night)
                .map_err(|error| notes.push(format!("a night was passed over: {error:#}")))
                .ok()?;
            self.owns(&night, &record, false).then_some((night, record))
        });
        (latest, notes)
    }

    /// The latest night, if it is unfinished and neither foldfuzz nor a target has changed since.
    pub fn resumable(&self) -> Option<PathBuf> {
        let (night, record) = self.latest().0?;
        (!is_finished(&night, &record) && resume::is_current(&record)).then_some(night)
    }

    /// Waits until no other night of this campaign is running, since each must know what the
    /// previous one found. The lock lasts until the returned file is dropped. `waiting` is called
    /// if the lock is not free at once.
    pub fn take_turn(&self, waiting: impl FnOnce()) -> Result<File> {
        let file =
            File::open(&self.campaign).with_context(|| format!("cannot read {}", self.campaign))?;
        // Some network file systems have no locks, and their nights go ahead.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            waiting();
            file.lock()?;
        }
        Ok(file)
    }

    /// An empty folder for tonight.
    pub fn begin(&self) -> Result<PathBuf> {
        create_dated(&self.results)
    }

    /// Keeps a night's findings for good, and prunes the nights before it.
    pub fn conclude(&self, night: &Path, record: &Record) -> Result<()> {
        corpus::extend(&self.corpus, record)?;
        self.archive(night, record)?;
        self.keep.map_or(Ok(()), |keep| self.prune(night, keep))
    }

    /// Copies a night's findings to `findings/`, where no pruning reaches. Files that are there
    /// stay, as they show the fault as it was found.
    fn archive(&self, night: &Path, record: &Record) -> Result<()> {
        record
            .findings
            .iter()
            .try_for_each(|finding| copy_finding(&finding.id, night, &self.results))
    }

    /// Removes all but `keep` nights, of which tonight's is one. Tonight's record holds all that the
    /// next night needs of the others.
    fn prune(&self, tonight: &Path, keep: usize) -> Result<()> {
        let others =
            self.dated().into_iter().filter(|night| canonical(night) != canonical(tonight));
        let own = others.filter_map(|night| {
            Some((load(&night).ok().filter(|it| self.owns(&night, it, true))?, night))
        });
        for (record, night) in own.skip(keep - 1).filter(|(_, night)| !is_in_use(night)) {
            self.archive(&night, &record)?;
            fs::remove_dir_all(&night)
                .with_context(|| format!("cannot remove {}", night.display()))?;
        }
        Ok(())
    }
}
