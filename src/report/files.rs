//! Writes the reports into an output folder.

use std::path::Path;

use anyhow::{Result, bail};

use super::{digest, issue, junit, page, plot, tables};
use crate::model::finding::Finding;
use crate::store::{CaseFile, Record, finding_folder, write_file};

/// All but `summary.json`, which is saved with the record.
pub fn write_all(dir: &Path, record: &Record) -> Result<()> {
    record.flaw().map_or(Ok(()), |flaw| bail!(flaw))?;
    record.findings.iter().try_for_each(|finding| write_finding(dir, record, finding))?;
    tables::write(dir, record)?;
    let coverage = record.coverage();
    write_file(&dir.join("coverage.csv"), tables::coverage(&coverage)?)?;
    write_file(&dir.join("summary.md"), digest::markdown(record, &coverage))?;
    write_file(&dir.join("junit.xml"), junit::xml(record)?)?;
    write_file(&dir.join("report.html"), page::html(record)?)
}

/// Writes one finding's `README.md`, `case.toml` and plots.
pub fn write_finding(dir: &Path, record: &Record, finding: &Finding) -> Result<()> {
    let folder = finding_folder(dir, &finding.id);
    let origin = record.target(&finding.target).map(|target| &*target.origin);
    write_file(&folder.join("case.toml"), CaseFile::text(finding, origin)?)?;
    for series in &finding.series {
        let svg = plot::svg(&Vec::from_iter(&finding.tried()), series.quantity)?;
        write_file(&folder.join(format!("{}.svg", series.quantity)), svg.unwrap_or_default())?;
    }
    write_file(&folder.join("README.md"), issue::markdown(record, finding))
}
