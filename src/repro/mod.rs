//! Writes a finding's stand-alone reproducer, and runs it to see that it works.

mod confirm;
mod folder;
mod judge;
mod library;
mod literal;
mod probe;
mod program;
mod python;
mod script;
mod source;
mod steps;
mod subject;
mod template;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::{Context, Result};

pub use confirm::confirm;
pub use folder::is_written;

use crate::model::device::Device;
use crate::model::finding::Finding;
use crate::model::trial::Trial;
use crate::spec::Target;
use subject::{Failure, Subject};

/// Writes the reproducer of a reduction's finding, into a folder that exists.
pub fn write(dir: &Path, target: &Target, device: &Device, finding: &Finding) -> Result<()> {
    let failure = failure(finding)?;
    folder::write_case(
        dir,
        &Subject::new(target, device, &failure, &finding.case, &finding.before)?,
    )
}

/// Writes the reproducer of a probe's finding, into a folder that exists.
pub fn write_trial(dir: &Path, device: &Device, trial: Trial, finding: &Finding) -> Result<()> {
    folder::write_trial(dir, device, &failure(finding)?, trial)
}

fn failure(finding: &Finding) -> Result<Failure> {
    let sanitizer = finding.sanitizer.as_deref().map(str::parse).transpose();
    Ok(Failure {
        title: finding.title(),
        verdict: finding.verdict(),
        error: finding.outcome.error().into(),
        sanitizer: sanitizer.context("the finding names an unknown sanitizer")?,
        hits: finding.hits,
        tries: finding.tries,
    })
}
