//! An output folder while it is written, and reading one back.

use std::fmt::{Display, Write};
use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Logged, Record, check_format, csv_cell, one_line, write_summary};
use crate::model::case::{AUTO, Case};
use crate::model::outcome::{Answer, Outcome, Verdict};
use crate::model::trial::Tried;

pub const RECORD: &str = "record.json";
/// What was asked for, written once for `--resume`.
pub const JOB: &str = "job.json";

const DAMAGED: &str = "it is damaged, or foldfuzz did not write it";

/// A process that was killed a moment ago may hold its lock for this long.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

const COLUMNS: &str =
    "target,device,type,op,size,wg,verdict,expected,actual,error,detail,input,axes";

/// Unless every case is logged, the rows kept for each target, device and verdict.
const MAX_ROWS: u32 = 1000;

const LONGEST_DETAIL: usize = 300;

pub struct Folder {
    path: PathBuf,
    /// `cases.csv`. Its advisory lock is the folder's, and ends with the process.
    cases: csv::Writer<File>,
    log_all: bool,
    logged: Logged,
    /// Whether a write to `cases.csv` has failed. The last checkpoint must then stand.
    torn: bool,
}

impl Folder {
    /// Takes a new or empty folder; by default, a dated one under `results/`.
    pub fn create(path: Option<&Path>, log_all: bool) -> Result<Self> {
        let path = match path {
            Some(path) => take_empty(path)?,
            None => create_dated(Path::new("results"))?,
        };
        let file = File::create_new(path.join("cases.csv"))
            .with_context(|| format!("cannot write in {}", path.display()))?;
        // Some network file systems have no locks. Having created the file is claim enough there.
        let _ = file.try_lock();
        let mut folder = Self::around(path, file, log_all, Logged::default());
        folder.cases.write_record(COLUMNS.split(','))?;
        Ok(folder)
    }

    fn around(path: PathBuf, file: File, log_all: bool, logged: Logged) -> Self {
        let cases = csv::WriterBuilder::new().buffer_capacity(1 << 16).from_writer(file);
        Self { path, cases, log_all, logged, torn: false }
    }

    /// Takes a folder up again, with `cases.csv` cut back to what its record accounts for.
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
        Ok((Self::around(path.into(), file, log_all, logged), record))
    }

    /// Adds the rows in the first `bytes` of another folder's `cases.csv`.
    pub fn append(&mut self, dir: &Path, bytes: u64) -> Result<()> {
        let path = dir.join("cases.csv");
        let mut copy = || {
            let mut rows = BufReader::with_capacity(1 << 16, File::open(&path)?.take(bytes));
            rows.skip_until(b'\n')?;
            self.cases.flush()?;
            io::copy(&mut rows, &mut self.cases.get_ref())
        };
        let copied = copy();
        self.torn |= copied.is_err();
        copied.with_context(|| format!("cannot copy {}", path.display())).map(drop)
    }

    /// Puts the rows so far on disk, and says where they end.
    pub fn mark(&mut self) -> Result<Logged> {
        let cannot = || cannot_write(&self.path.join("cases.csv"));
        ensure!(!self.torn, cannot());
        self.torn = true;
        self.cases.flush().and_then(|()| self.cases.get_ref().sync_data()).with_context(cannot)?;
        self.torn = false;
        self.logged.bytes = self.cases.get_ref().metadata()?.len();
        Ok(self.logged.clone())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Adds rows to `cases.csv`.
    pub fn log(
        &mut self,
        target: &str,
        device: &str,
        cases: &[Case],
        outcomes: &[Outcome],
    ) -> Result<()> {
        let names = [csv_cell(target), csv_cell(device)];
        let rows = self.logged.rows.entry(target.into()).or_default();
        let rows = rows.entry(device.into()).or_default();
        let mut scratch = String::new();
        for (case, outcome) in cases.iter().zip(outcomes) {
            if !self.log_all {
                let written = rows.entry(outcome.verdict).or_default();
                if outcome.verdict == Verdict::Pass || *written == MAX_ROWS {
                    continue;
                }
                *written += 1;
            }
            write_row(&mut self.cases, &mut scratch, [&names[0], &names[1]], case, outcome)
                .inspect_err(|_| self.torn = true)
                .with_context(|| cannot_write(&self.path.join("cases.csv")))?;
        }
        Ok(())
    }

    /// Adds a probe's trial to `cases.csv`, whatever its verdict.
    pub fn log_trial(&mut self, Tried { device, trial, outcome, .. }: &Tried) -> Result<()> {
        let show = |answer: &Option<Answer>| answer.as_ref().map(Answer::to_string);
        let text = |text: &str| csv_cell(&one_line(text, LONGEST_DETAIL)).into_owned();
        let row = [
            trial.probe().target(),
            text(device),
            "u8".into(),
            trial.op(),
            trial.size().to_string(),
            "auto".into(),
            outcome.verdict.to_string(),
            show(&outcome.expected).unwrap_or_default(),
            show(&outcome.actual).unwrap_or_default(),
            text(outcome.error()),
            text(outcome.detail()),
            String::new(),
            trial.axes_text(),
        ];
        self.cases.write_record(row).with_context(|| cannot_write(&self.path.join("cases.csv")))
    }

    /// Brings `cases.csv`, `record.json` and `summary.json` up to date.
    pub fn save(&mut self, record: &Record) -> Result<()> {
        self.cases.flush().with_context(|| cannot_write(&self.path.join("cases.csv")))?;
        write_file(&self.path.join(RECORD), serde_json::to_vec(record)?)?;
        write_summary(&self.path, record)
    }
}

fn write_row(
    out: &mut csv::Writer<File>,
    scratch: &mut String,
    [target, device]: [&str; 2],
    case: &Case,
    outcome: &Outcome,
) -> csv::Result<()> {
    fn answer(answer: &Option<Answer>) -> &dyn Display {
        answer.as_ref().map_or(&"", |answer| answer)
    }
    let fields: [&dyn Display; 9] = [
        &target,
        &device,
        &case.variant.element,
        &case.variant.op,
        &case.shape.size,
        if case.shape.wg == AUTO { &"auto" } else { &case.shape.wg },
        &outcome.verdict,
        answer(&outcome.expected),
        answer(&outcome.actual),
    ];
    for field in fields {
        scratch.clear();
        let _ = write!(scratch, "{field}");
        out.write_field(&*scratch)?;
    }
    for text in [outcome.error(), outcome.detail()] {
        out.write_field(&*csv_cell(&one_line(text, LONGEST_DETAIL)))?;
    }
    out.write_record([&*case.input_text(), &*csv_cell(&case.axes_text())])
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

pub(super) fn is_in_use(dir: &Path) -> bool {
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

fn children(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Whether [`write_file`] had begun this file when its process was killed.
fn is_draft(path: &Path) -> bool {
    let process = Path::new(path.file_stem().unwrap_or_default()).extension().unwrap_or_default();
    path.extension().is_some_and(|end| end == "part")
        && process.to_string_lossy().parse::<u32>().is_ok()
}

fn remove_drafts(dir: &Path) {
    let inner = children(&dir.join("findings")).chain([dir.into(), dir.join("matrices")]);
    for draft in inner.flat_map(|folder| children(&folder)).filter(|path| is_draft(path)) {
        let _ = fs::remove_file(draft);
    }
}

/// Empties a folder whose run was killed before its first record, and leaves any other alone.
pub fn clear_false_start(dir: &Path) -> Result<()> {
    let cases = dir.join("cases.csv");
    let own = |path: PathBuf| path == cases || path.ends_with(JOB) || is_draft(&path);
    let no_rows = fs::metadata(&cases).is_ok_and(|file| file.len() <= COLUMNS.len() as u64 + 1);
    if no_rows && children(dir).all(own) {
        let _lock = lock(dir)?;
        // Its owner may have gone on while the lock was awaited.
        if children(dir).all(own) {
            children(dir).try_for_each(fs::remove_file)?;
        }
    }
    Ok(())
}

pub(super) fn create_dated(parent: &Path) -> Result<PathBuf> {
    let cannot = || format!("cannot create a folder in {}; name one with --out", parent.display());
    fs::create_dir_all(parent).with_context(cannot)?;
    let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let date = now.replace('T', "-").replace([':', 'Z'], "");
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

/// Replaces a file in one step, so that a reader or a kill never meets half of it.
pub fn write_file(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let draft = path.with_extension(format!("{}.part", std::process::id()));
    // All else can be made again from the record, which must outlast a power cut.
    let sync = || if path.ends_with(RECORD) { File::open(&draft)?.sync_data() } else { Ok(()) };
    let written =
        fs::write(&draft, contents).and_then(|()| sync()).and_then(|()| fs::rename(&draft, path));
    if written.is_err() {
        let _ = fs::remove_file(&draft);
    }
    written.with_context(|| cannot_write(path))
}

/// Reads an output folder's record, even while its run goes on.
pub fn load(dir: &Path) -> Result<Record> {
    let path = dir.join(RECORD);
    ensure!(dir.is_dir(), "{} is not a folder", dir.display());
    ensure!(path.exists(), "{} is not an output folder: it has no record.json", dir.display());
    let record: Record = read_json(&path)?;
    let flaw = |flaw| format!("cannot read {}: {DAMAGED}: {flaw}", path.display());
    ensure!(record.matrices.is_sound(), flaw("a matrix has a code that its legend lacks"));
    // A record may come from elsewhere, and its ids become the names of folders.
    let is_name = |id: &String| Path::new(id).file_name() == Some(id.as_ref());
    ensure!(record.findings.iter().all(|f| is_name(&f.id)), flaw("a path is not a finding's id"));
    Ok(record)
}

/// Reads one of a folder's JSON files, unless its format is too new.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    #[derive(Deserialize)]
    struct Header {
        format: u64,
    }
    let read = || {
        let bytes = fs::read(path)?;
        check_format(serde_json::from_slice::<Header>(&bytes).context(DAMAGED)?.format)?;
        serde_json::from_slice(&bytes).context(DAMAGED)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}
