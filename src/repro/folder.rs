//! Chooses a reproducer's files, and writes them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::subject::{Failure, Subject};
use super::template::Files;
use super::{comparison, library, probe, program, python};
use crate::model::adapter::Program;
use crate::model::device::Device;
use crate::model::trial::Trial;

pub fn write_case(dir: &Path, subject: &Subject) -> Result<()> {
    let files = match subject.plan.call().map(|call| (&call.adapter, &call.adapter.program)) {
        None => program::print(subject),
        Some((adapter, Program::Compiled(compiler))) => library::print(subject, adapter, *compiler),
        Some((adapter, Program::Python(function))) if subject.target.is_named() => {
            comparison::print(subject, adapter, function)
        }
        Some((adapter, _)) => python::print(subject, adapter),
    };
    write_files(dir, files?)
}

pub fn write_trial(dir: &Path, device: &Device, failure: &Failure, trial: Trial) -> Result<()> {
    write_files(dir, probe::print(device, failure, trial)?)
}

/// Whether a folder has its reproducer. `run.sh` is written last, so it vouches for the other files.
pub fn is_written(dir: &Path) -> bool {
    let has = |name: &str| dir.join(name).exists();
    has("run.sh") && ["repro.c", "repro.cu", "repro.cpp", "repro.py"].into_iter().any(has)
}

fn write_files(dir: &Path, files: Files) -> Result<()> {
    for (name, text) in files {
        let (path, mode) = (dir.join(&name), if name == "run.sh" { 0o755 } else { 0o644 });
        fs::create_dir_all(path.parent().unwrap_or(dir))
            .and_then(|()| fs::write(&path, text))
            .and_then(|()| fs::set_permissions(&path, fs::Permissions::from_mode(mode)))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
