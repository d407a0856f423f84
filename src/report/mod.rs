//! Reports for people and for CI, all built from a stored record.

mod account;
#[cfg(test)]
mod browser_tests;
mod command;
mod digest;
mod history;
mod issue;
mod junit;
mod page;
mod plot;
mod probes;
mod tables;
mod terminal;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::model::finding::Finding;
use crate::store::{CaseFile, Record, trial_text, write_file, write_summary};

pub use digest::changes;
pub use terminal::console;

/// Writes every report into an output folder.
pub fn write_all(dir: &Path, record: &Record) -> Result<()> {
    write_summary(dir, record)?;
    record.findings.iter().try_for_each(|finding| write_finding(dir, record, finding))?;
    tables::write(&create(dir.join("matrices"))?, &record.matrices)?;
    probes::write(dir, record)?;
    let coverage = record.coverage();
    write_file(&dir.join("coverage.csv"), digest::coverage_table(&coverage)?)?;
    write_file(&dir.join("summary.md"), digest::markdown(record, &coverage))?;
    write_file(&dir.join("junit.xml"), junit::xml(record)?)?;
    write_file(&dir.join("report.html"), page::html(record)?)
}

/// Writes one finding's `README.md` and `case.toml`.
pub fn write_finding(dir: &Path, record: &Record, finding: &Finding) -> Result<()> {
    // A record may come from elsewhere, and must not write outside its folder.
    let id = &finding.id;
    ensure!(Path::new(id).file_name() == Some(id.as_ref()), "{id:?} is not a finding's id");
    let folder = create(dir.join("findings").join(id))?;
    if let Some(tried) = &finding.probed {
        write_file(&folder.join("case.toml"), trial_text(tried.trial, finding)?)?;
        for series in &tried.series {
            let svg = plot::svg(&[tried], series.quantity)?.unwrap_or_default();
            write_file(&folder.join(format!("{}.svg", series.quantity)), svg)?;
        }
    } else {
        let origin = record.target(&finding.target).map(|target| &*target.origin);
        CaseFile::of(finding, origin).write(&folder.join("case.toml"), Some(finding))?;
    }
    write_file(&folder.join("README.md"), issue::markdown(record, finding))
}

fn create(dir: PathBuf) -> Result<PathBuf> {
    fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    Ok(dir)
}
