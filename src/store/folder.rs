//! An output folder while it is written, and reading one back.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use rayon::prelude::*;
use walkdir::{DirEntry, WalkDir};

use super::checkpoint::Logged;
use super::job::StoredJob;
use super::record::Record;
use super::v1::{self, COLUMNS, JobKeys, RecordKeys, StoredCase};
use crate::model::outcome::{Outcome, Verdict};
use crate::system::files::{self, entries, is_draft};

pub const RECORD: &str = "record.json";
/// What was asked for, written once for `--resume`.
const JOB: &str = "job.json";

/// A process that was killed a moment ago may hold its lock for this long.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

/// Unless every case is logged, the rows kept for each target, device and verdict.
const MAX_ROWS: u32 = 1000;

/// Writing a case as text takes longer than a GPU takes to run it, so threads format rows in chunks
/// of this many.
const PART_ROWS: usize = 256;

pub struct Folder {
    path: PathBuf,
    /// `cases.csv`. Its advisory lock guards the whole folder, and ends with the process.
    cases: csv::Writer<File>,
    /// How many columns it has.
    columns: usize,
    log_all: bool,
    logged: Logged,
    /// Whether a write to `cases.csv` has failed. No later checkpoint is saved then.
    torn: bool,
}

impl Folder {
    pub fn create(path: Option<&Path>, log_all: bool) -> Result<Self> {
        let path = new_folder(path)?;
        let file = File::create_new(path.join("cases.csv"))
            .with_context(|| format!("cannot write in {}", path.display()))?;
        // Some network file systems have no locks. There, whoever created the file owns the folder.
        let _ = file.try_lock();
        let mut folder = Self::around(path, file, log_all, Logged::default());
        folder.cases.write_record(COLUMNS.split(','))?;
        Ok(folder)
    }

    /// Where to write a folder that is to be moved to the new or empty `path`. What a killed
    /// process left there is removed.
    pub fn draft_of(path: &Path) -> Result<PathBuf> {
        let path = take_empty(path)?.canonicalize()?;
        let draft = files::draft_beside(&path);
        let stale = entries(path.parent().unwrap_or(&path))
            .filter(|it| is_draft(it) && it.is_dir() && !is_in_use(it));
        stale.for_each(|stale| _ = fs::remove_dir_all(stale));
        Ok(draft)
    }

    fn around(path: PathBuf, file: File, log_all: bool, logged: Logged) -> Self {
        let cases =
            csv::WriterBuilder::new().has_headers(false).buffer_capacity(1 << 16).from_writer(file);
        Self { path, cases, columns: COLUMNS.split(',').count(), log_all, logged, torn: false }
    }

    /// Opens a folder for more rows, and cuts `cases.csv` back to those that its record counts.
    pub fn reopen(path: &Path, log_all: bool) -> Result<(Self, Record)> {
        let file = lock(path)?;
        let record = load(path)?;
        let logged = record.checkpoint.logged.clone();
        ensure!(
            file.metadata()?.len() >= logged.bytes,
            "{} is shorter than its record says, so the run cannot go on",
            path.join("cases.csv").display()
        );
        file.set_len(logged.bytes)?;
        remove_drafts(path);
        let columns = skip_header(&mut BufReader::new(File::open(path.join("cases.csv"))?))?;
        Ok((Self { columns, ..Self::around(path.into(), file, log_all, logged) }, record))
    }

    /// Adds the rows in the first `bytes` of another folder's `cases.csv`.
    pub fn append(&mut self, dir: &Path, bytes: u64) -> Result<()> {
        let path = dir.join("cases.csv");
        let mut copy = || {
            let mut rows = BufReader::with_capacity(1 << 16, File::open(&path)?.take(bytes));
            // A crash of the machine can leave a file of the right length that holds zeros.
            let mut all = BufReader::with_capacity(1 << 16, File::open(&path)?.take(bytes));
            if !all.fill_buf()?.starts_with(b"target,")
                || all.bytes().any(|byte| matches!(byte, Ok(0)))
            {
                return Err(io::Error::other("it is damaged; run that shard again"));
            }
            if skip_header(&mut rows)? == v1::FIRST_COLUMNS {
                return Ok(v1::widen(rows, &mut self.cases)?);
            }
            self.cases.flush()?;
            io::copy(&mut rows, &mut self.cases.get_ref()).map(drop)
        };
        let copied = copy();
        self.torn |= copied.is_err();
        copied.with_context(|| format!("cannot copy {}", path.display()))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Adds rows to `cases.csv`. With `all`, none is left out, whatever `--log` says.
    pub fn log<'a>(
        &mut self,
        names @ [target, device]: [&str; 2],
        results: impl IntoIterator<Item = (impl Into<StoredCase> + Send, &'a Outcome)>,
        all: bool,
    ) -> Result<()> {
        let rows = self.logged.rows.entry(target.into()).or_default();
        let rows = rows.entry(device.into()).or_default();
        let mut is_kept = |verdict: Verdict| {
            let written = rows.entry(verdict).or_default();
            let kept = verdict != Verdict::Pass && *written < MAX_ROWS;
            *written += u32::from(kept);
            kept
        };
        let kept = results.into_iter().filter(|it| self.log_all || all || is_kept(it.1.verdict));
        let parts = kept.collect_vec().into_par_iter().chunks(PART_ROWS).map(|part| {
            let mut text = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
            for (test, outcome) in part {
                v1::write_row(&mut text, names, test.into(), outcome, self.columns)?;
            }
            Ok(text.into_inner()?)
        });
        let parts: Vec<Vec<u8>> = parts.collect::<Result<_>>()?;
        self.cases
            .flush()
            .and_then(|()| parts.iter().try_for_each(|part| self.cases.get_ref().write_all(part)))
            .inspect_err(|_| self.torn = true)
            .with_context(|| cannot_write(&self.path.join("cases.csv")))
    }

    pub fn save_job(&self, job: &StoredJob) -> Result<()> {
        write_file(&self.path.join(JOB), v1::to_json::<_, JobKeys>(job)?)
    }

    /// Puts the rows so far on disk, and then a record that accounts for them.
    pub fn save(&mut self, record: &mut Record) -> Result<()> {
        let cannot = || cannot_write(&self.path.join("cases.csv"));
        ensure!(!self.torn, cannot());
        self.torn = true;
        self.cases.flush().and_then(|()| self.cases.get_ref().sync_data()).with_context(cannot)?;
        self.torn = false;
        self.logged.bytes = self.cases.get_ref().metadata()?.len();
        record.checkpoint.logged = self.logged.clone();
        // Every other file can be made again from the record.
        let (path, json) = (self.path.join(RECORD), v1::to_json::<_, RecordKeys>(record)?);
        files::replace_durably(&path, &json).with_context(|| cannot_write(&path))?;
        write_summary(&self.path, record)
    }
}

/// Reads past a table's header, and counts its columns.
fn skip_header(table: &mut impl BufRead) -> io::Result<usize> {
    Ok(table.lines().next().transpose()?.unwrap_or_default().split(',').count())
}

pub fn write_summary(dir: &Path, record: &Record) -> Result<()> {
    write_file(&dir.join("summary.json"), v1::summary_json(record))
}

pub fn finding_folder(dir: &Path, id: &str) -> PathBuf {
    dir.join("findings").join(id)
}

/// Copies the files of a finding that the output folder `to` lacks.
pub fn copy_finding(id: &str, from: &Path, to: &Path) -> Result<()> {
    let folder = finding_folder(from, id);
    let files = WalkDir::new(&folder).into_iter().flatten().map(DirEntry::into_path);
    for file in files.filter(|file| file.is_file() && !is_draft(file)) {
        let copy = finding_folder(to, id).join(file.strip_prefix(&folder)?);
        if !copy.exists() {
            write_file(&copy, fs::read(&file)?)?;
            fs::set_permissions(&copy, file.metadata()?.permissions())?;
        }
    }
    Ok(())
}

/// Takes a new or empty folder; by default, a dated one under `results/`.
pub fn new_folder(path: Option<&Path>) -> Result<PathBuf> {
    path.map_or_else(|| create_dated(Path::new("results")), take_empty)
}

fn take_empty(path: &Path) -> Result<PathBuf> {
    let name = path.display();
    ensure!(!path.as_os_str().is_empty(), "the output folder's name is empty");
    ensure!(path.is_dir() || !path.exists(), "{name} is not a folder; give --out a new folder");
    fs::create_dir_all(path).with_context(|| format!("cannot create the folder {name}"))?;
    if fs::read_dir(path).with_context(|| format!("cannot read {name}"))?.next().is_none() {
        return Ok(path.into());
    }
    if is_in_use(path) {
        bail!("{name} is in use by another foldfuzz; give --out a new folder");
    }
    let resume = if path.join(JOB).exists() { ", or add --resume" } else { "" };
    bail!("{name} is not empty, and foldfuzz overwrites nothing; give --out a new folder{resume}")
}

pub fn is_in_use(dir: &Path) -> bool {
    let lock = File::open(dir.join("cases.csv")).map(|file| file.try_lock_shared());
    matches!(lock, Ok(Err(TryLockError::WouldBlock)))
}

/// Opens a folder's `cases.csv` for more rows, once no other process has it.
fn lock(dir: &Path) -> Result<File> {
    let path = dir.join("cases.csv");
    let file = File::options().append(true).open(&path).with_context(|| cannot_write(&path))?;
    let end = Instant::now() + LOCK_PATIENCE;
    while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
        ensure!(Instant::now() < end, "{} is in use by another foldfuzz", dir.display());
        std::thread::sleep(LOCK_PATIENCE / 50);
    }
    Ok(file)
}

fn remove_drafts(dir: &Path) {
    let inner = entries(&dir.join("findings")).chain([dir.into(), dir.join("matrices")]);
    for draft in inner.flat_map(|folder| entries(&folder)).filter(|path| is_draft(path)) {
        let _ = fs::remove_file(draft);
    }
}

/// Empties a folder whose run was killed before its first record, and leaves any other alone.
pub fn clear_false_start(dir: &Path) -> Result<()> {
    let cases = dir.join("cases.csv");
    let own = |path: PathBuf| path == cases || path.ends_with(JOB) || is_draft(&path);
    let no_rows = fs::metadata(&cases).is_ok_and(|file| file.len() <= COLUMNS.len() as u64 + 1);
    if no_rows && entries(dir).all(own) {
        let _lock = lock(dir)?;
        // The folder's owner may have saved a record while this process waited for the lock.
        if entries(dir).all(own) {
            entries(dir).try_for_each(fs::remove_file)?;
        }
    }
    Ok(())
}

/// The time as a folder's name.
pub fn date() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now())
        .to_string()
        .replace('T', "-")
        .replace([':', 'Z'], "")
}

pub fn create_dated(parent: &Path) -> Result<PathBuf> {
    let cannot = || format!("cannot create a folder in {}; name one with --out", parent.display());
    fs::create_dir_all(parent).with_context(cannot)?;
    let date = date();
    let (mut path, mut number) = (parent.join(&date), 1);
    loop {
        match fs::create_dir(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            created => return created.map(|()| path).with_context(cannot),
        }
        path = parent.join(format!("{date}-{number}"));
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Makes a file's folder and replaces the file in one step, so that no kill leaves half of it.
pub fn write_file(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    files::replace(path, contents).with_context(|| cannot_write(path))
}

/// The same, for a table that may be too long to hold.
pub fn write_table(
    path: &Path,
    write: impl FnOnce(&mut csv::Writer<&mut File>) -> Result<()>,
) -> Result<()> {
    let written = files::replace_with(path, |file| {
        let mut table = csv::Writer::from_writer(file);
        write(&mut table).and_then(|()| Ok(table.flush()?))
    });
    written.with_context(|| cannot_write(path))
}

/// Reads an output folder's record, even while its run goes on.
pub fn load(dir: &Path) -> Result<Record> {
    let path = dir.join(RECORD);
    ensure!(dir.is_dir(), "{} is not a folder", dir.display());
    ensure!(path.exists(), "{} is not an output folder: it has no record.json", dir.display());
    let record = read(&path, v1::from_json::<Record, RecordKeys>)?;
    record.flaw().map_or(Ok(record), |flaw| bail!("{} is damaged: {flaw}", path.display()))
}

pub fn load_job(dir: &Path) -> Result<StoredJob> {
    read(&dir.join(JOB), v1::from_json::<_, JobKeys>)
}

fn read<T>(path: &Path, parse: fn(&[u8]) -> Result<T>) -> Result<T> {
    let read = || parse(&fs::read(path)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Whether a run has finished and written its reports. `summary.json` is written last.
pub fn is_finished(dir: &Path, record: &Record) -> bool {
    let summary = fs::read(dir.join("summary.json"))
        .ok()
        .and_then(|json| serde_json::from_slice::<serde_json::Value>(&json).ok());
    record.checkpoint.finished && summary.is_none_or(|summary| summary["finished"] != false)
}

/// The file of the campaign that a night belongs to, if that is known.
pub fn campaign_of(dir: &Path, record: &Record) -> Option<String> {
    record.tracking.campaign.clone().or_else(|| load_job(dir).ok()?.invocation.named.pop())
}

/// Whether a dated folder is a campaign's, since other commands name their folders in the same way.
pub fn is_night(dir: &Path) -> bool {
    let command = |file: &str| v1::command_of(&fs::read(dir.join(file)).ok()?);
    dir.join(RECORD).exists()
        && match command(JOB) {
            Some(command) => command == "campaign",
            // A night that was merged has no job, and neither has a probe of the first release.
            None => command("summary.json").is_none_or(|command| command != "probe"),
        }
}
