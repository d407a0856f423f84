//! Chooses a reproducer's files, and writes them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Context;

use super::subject::{Failure, Subject};
use super::{library, probe, program, script};
use crate::model::device::Device;
use crate::model::trial::Trial;

pub fn write_case(dir: &Path, subject: &Subject) -> anyhow::Result<()> {
    let (name, program) = match subject.plan.call() {
        Some(call) => (library::file_name(call), library::print(subject, call)?),
        None => (subject.file_name(), program::print(subject)?),
    };
    write_files(dir, name, program, script::print(subject)?)
}

pub fn write_trial(
    dir: &Path,
    device: &Device,
    failure: &Failure,
    trial: Trial,
) -> anyhow::Result<()> {
    let (name, program, script) = probe::print(device, failure, trial)?;
    write_files(dir, name, program, script)
}

/// Whether a folder has its reproducer. `run.sh` is written last, so it vouches for the kernel's file.
pub fn is_written(dir: &Path) -> bool {
    let has = |name: &str| dir.join(name).exists();
    has("run.sh") && ["repro.c", "repro.cu", "repro.cpp", "repro.py"].into_iter().any(has)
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
