//! An output folder while it is written, and reading one back.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::{Record, check_format, csv_cell, one_line, write_summary};
use crate::case::{AUTO, Case};
use crate::outcome::{Answer, Outcome, Verdict};
use crate::trial::Tried;

const COLUMNS: &str =
    "target,device,type,op,size,wg,verdict,expected,actual,error,detail,input,axes";

/// Unless every case is logged, the rows kept for each target, device and verdict.
const MOST_ROWS: u32 = 1000;

const LONGEST_DETAIL: usize = 300;

pub struct Folder {
    path: PathBuf,
    /// `cases.csv`. Its advisory lock is the folder's, and ends with the process.
    cases: csv::Writer<File>,
    log_all: bool,
    rows: BTreeMap<(String, String), BTreeMap<Verdict, u32>>,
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
        let mut cases = csv::WriterBuilder::new().buffer_capacity(1 << 16).from_writer(file);
        cases.write_record(COLUMNS.split(','))?;
        Ok(Self { path, cases, log_all, rows: BTreeMap::new() })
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
        let rows = self.rows.entry((target.into(), device.into())).or_default();
        let mut scratch = String::new();
        for (case, outcome) in cases.iter().zip(outcomes) {
            if !self.log_all {
                let written = rows.entry(outcome.verdict).or_default();
                if outcome.verdict == Verdict::Pass || *written == MOST_ROWS {
                    continue;
                }
                *written += 1;
            }
            write_row(&mut self.cases, &mut scratch, [&names[0], &names[1]], case, outcome)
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
        write_file(&self.path.join("record.json"), serde_json::to_vec(record)?)?;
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
        &case.size,
        if case.wg == AUTO { &"auto" } else { &case.wg },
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
    let lock = File::open(path.join("cases.csv")).map(|file| file.try_lock_shared());
    if matches!(lock, Ok(Err(TryLockError::WouldBlock))) {
        bail!("{name} is in use by another foldfuzz; give --out a new folder");
    }
    bail!("{name} is not empty, and foldfuzz overwrites nothing; give --out a new folder")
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
    let written = fs::write(&draft, contents).and_then(|()| fs::rename(&draft, path));
    if written.is_err() {
        let _ = fs::remove_file(&draft);
    }
    written.with_context(|| cannot_write(path))
}

/// Reads an output folder's record, even while its run goes on.
pub fn load(dir: &Path) -> Result<Record> {
    let path = dir.join("record.json");
    ensure!(dir.is_dir(), "{} is not a folder", dir.display());
    ensure!(path.exists(), "{} is not an output folder: it has no record.json", dir.display());
    read_record(&path).with_context(|| format!("cannot read {}", path.display()))
}

fn read_record(path: &Path) -> Result<Record> {
    #[derive(Deserialize)]
    struct Header {
        format: u64,
    }
    const DAMAGED: &str = "it is damaged, or foldfuzz did not write it";
    let bytes = fs::read(path)?;
    check_format(serde_json::from_slice::<Header>(&bytes).context(DAMAGED)?.format)?;
    let record: Record = serde_json::from_slice(&bytes).context(DAMAGED)?;
    ensure!(record.matrices.is_sound(), "{DAMAGED}: a matrix has a code that its legend lacks");
    Ok(record)
}
