//! Reports for people and for CI, all built from a stored record.

use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::finding::Finding;
use crate::store::{CaseFile, Record, write_summary};

/// Writes every report into an output folder.
pub fn write_all(dir: &Path, record: &Record) -> Result<()> {
    write_summary(dir, record)?;
    record.findings.iter().try_for_each(|finding| write_finding(dir, record, finding))
}

/// Writes one finding's files.
pub fn write_finding(dir: &Path, record: &Record, finding: &Finding) -> Result<()> {
    let folder = dir.join("findings").join(&finding.id);
    fs::create_dir_all(&folder)?;
    let origin = record.target(&finding.target).map(|target| &*target.origin);
    CaseFile::of(finding, origin).write(&folder.join("case.toml"), Some(finding))
}

/// The text that ends a run.
pub fn console(record: &Record, colour: bool) -> String {
    let title = |finding: &Finding| console::style(finding.title()).red().force_styling(colour);
    let titles: String = record.findings.iter().map(|f| format!("{}\n", title(f))).collect();
    format!("{titles}{} cases, {} findings\n", record.cases(), record.findings.len())
}
