//! Writes a finding's stand-alone reproducer, and runs it to see that it works.

mod confirm;
mod judge;
mod library;
mod literal;
mod probe;
mod program;
mod python;
mod script;
mod source;
mod steps;
#[cfg(test)]
mod tests;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, anyhow};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Value};

pub use confirm::confirm;
pub use probe::write_trial;

use crate::model::api::Api;
use crate::model::case::Case;
use crate::model::device::Device;
use crate::model::finding::Finding;
use crate::model::plan::Plan;
use crate::model::sanitizer::Sanitizer;
use crate::spec::Target;
use source::Programs;

/// Everything that a reproducer is printed from.
struct Subject<'a> {
    target: &'a Target,
    device: &'a Device,
    finding: &'a Finding,
    /// The cases that must run first, with their plans.
    before: Vec<(&'a Case, Plan)>,
    plan: Plan,
    programs: Programs,
    sanitizer: Option<Sanitizer>,
}

impl<'a> Subject<'a> {
    fn new(target: &'a Target, device: &'a Device, finding: &'a Finding) -> anyhow::Result<Self> {
        let plan = target.lower(&finding.case, device).map_err(|outcome| {
            anyhow!("the case has no plan: {} ({})", outcome.label(), outcome.detail())
        })?;
        // A case without a plan launched nothing in the worker either.
        let lower = |case| Some((case, target.lower(case, device).ok()?));
        let before: Vec<_> = finding.before.iter().filter_map(lower).collect();
        let programs = Programs::of([&plan].into_iter().chain(before.iter().map(|run| &run.1)));
        let sanitizer = finding.sanitizer.as_deref().map(str::parse).transpose();
        let sanitizer = sanitizer.context("the finding names an unknown sanitizer")?;
        Ok(Self { target, device, finding, before, plan, programs, sanitizer })
    }

    fn is_cuda(&self) -> bool {
        self.device.api == Api::Cuda
    }

    fn file_name(&self) -> &'static str {
        if self.is_cuda() { "repro.cu" } else { "repro.c" }
    }

    /// The plans in the order in which they run.
    fn plans(&self) -> impl Iterator<Item = &Plan> {
        self.before.iter().map(|run| &run.1).chain([&self.plan])
    }
}

fn render(template: &str, values: Value) -> anyhow::Result<String> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).build()?);
    Ok(environment.render_str(template, values)? + "\n")
}

/// Writes the reproducer and `run.sh`, into a folder that exists.
pub fn write(
    dir: &Path,
    target: &Target,
    device: &Device,
    finding: &Finding,
) -> anyhow::Result<()> {
    let subject = Subject::new(target, device, finding)?;
    let (name, program) = match subject.plan.call() {
        Some(call) => (library::file_name(call), library::print(&subject, call)?),
        None => (subject.file_name(), program::print(&subject)?),
    };
    write_files(dir, name, program, script::print(&subject)?)
}

fn write_files(dir: &Path, name: &str, program: String, script: String) -> anyhow::Result<()> {
    for (name, text, mode) in [(name, program, 0o644), ("run.sh", script, 0o755)] {
        let path = dir.join(name);
        fs::write(&path, text)
            .and_then(|()| fs::set_permissions(&path, fs::Permissions::from_mode(mode)))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
