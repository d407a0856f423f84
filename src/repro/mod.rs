//! Writes a finding's stand-alone reproducer, and runs it to see that it works.

mod assertions;
mod buffers;
mod cells;
mod comparison;
mod confirm;
mod folder;
mod library;
mod literal;
mod nested;
mod pair;
mod probe;
mod program;
mod python;
mod python_literal;
mod results;
mod right;
mod script;
mod shaders;
mod source;
mod subject;
mod template;
#[cfg(test)]
mod tests;
mod toolchain;

use std::path::Path;

use anyhow::{Context, Result};

pub use confirm::confirm;
pub use folder::is_written;

use crate::model::device::Device;
use crate::model::finding::{Finding, Test};
use crate::model::outcome::Reason;
use crate::model::sanitizer::Sanitizer;
use crate::spec::Target;
use subject::{Failure, Subject};

/// Writes a finding's reproducer. A reduction's needs its target.
pub fn write(
    dir: &Path,
    target: Option<&Target>,
    device: &Device,
    finding: &Finding,
) -> Result<()> {
    let failure = failure(finding)?;
    std::fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    match &finding.test {
        Test::Reduction(case) => {
            let target = target.context("the finding's target is missing")?;
            folder::write_case(dir, &Subject::new(target, device, &failure, case, &finding.before)?)
        }
        Test::Probe(trial) => {
            trial.check().map_err(anyhow::Error::msg)?;
            folder::write_trial(dir, device, &failure, *trial)
        }
    }
}

fn failure(finding: &Finding) -> Result<Failure> {
    let sanitizer = finding.sanitizer.as_deref().map(str::parse).transpose();
    let sanitizer = sanitizer.map(|own| own.or(Sanitizer::on_a_gpu(&finding.outcome)));
    Ok(Failure {
        title: finding.title(),
        verdict: finding.verdict(),
        error: finding.outcome.error().into(),
        actual: finding.outcome.actual.clone(),
        wrong: finding.outcome.wrong().map_or(Vec::new(), |wrong| wrong.first.clone()),
        further: finding.outcome.wrong().and_then(|wrong| wrong.further),
        miss: finding.outcome.miss().cloned(),
        sanitizer: sanitizer.context("the finding names an unknown sanitizer")?,
        ignores_poison: finding.outcome.reason() == Some(Reason::OwnElements),
        blame: finding.blame,
        hits: finding.hits,
        tries: finding.tries,
    })
}
