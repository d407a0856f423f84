//! A campaign's corpus: the cases that each night runs first, and that its findings join.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::replay::case_files;
use super::start::whole;
use crate::model::device::DeviceKind;
use crate::model::finding::Status;
use crate::model::outcome::Verdict;
use crate::model::trial::Trial;
use crate::run::Replay;
use crate::spec::Target;
use crate::store::{self, CaseFile, Record};

/// The corpus's cases and probes' trials. A case that fits no target is noted, since targets come and go.
pub fn read(
    folder: &Path,
    targets: &[Arc<Target>],
    notes: &mut Vec<String>,
) -> Result<(Vec<Replay>, Vec<Trial>)> {
    let files = if folder.exists() { case_files(folder)? } else { Vec::new() };
    let (mut replays, mut trials) = (Vec::new(), Vec::new());
    for path in files {
        if let Some(trial) = store::read_trial(&path)? {
            trials.push(trial);
            continue;
        }
        match fit(CaseFile::read(&path)?, targets) {
            Ok(replay) => replays.push(replay),
            Err(reason) => notes.push(format!("{} was not run: {reason}", path.display())),
        }
    }
    replays.sort_by_key(|replay| replay.target);
    Ok((replays, trials))
}

fn fit(file: CaseFile, targets: &[Arc<Target>]) -> Result<Replay, String> {
    let CaseFile { target, mut case, mut before, has_input } = file;
    let name = target.ok_or("it names no target")?;
    let wanted = whole(name.as_ref());
    let number = targets.iter().position(|target| whole(target.text.origin.as_ref()) == wanted);
    let number = number.ok_or_else(|| format!("{name} is not one of the campaign's targets"))?;
    for case in before.iter_mut().chain([&mut case]) {
        let (target, element, op) = (&targets[number], case.variant.element, case.variant.op);
        target.complete(&mut case.variant)?;
        target
            .find_reduction(element, op)
            .ok_or_else(|| format!("{name} has no {element} {op}"))?;
    }
    Ok(Replay { target: number, case, before, has_input })
}

/// Adds the findings that this night was the first to see.
pub fn extend(folder: &Path, record: &Record) -> Result<()> {
    let fresh = record.findings.iter().filter(|finding| {
        // A GPU may be shared, and is not made to hang again each night.
        let on_gpu = record.device(&finding.device).is_some_and(|it| it.kind == DeviceKind::Gpu);
        finding.status != Status::Fixed
            && !record.watch.rechecks.contains_key(&finding.id)
            && !(on_gpu && finding.probed.is_some() && finding.verdict() == Verdict::Hang)
    });
    for finding in fresh {
        fs::create_dir_all(folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        let path = folder.join(format!("{}.toml", finding.id));
        let text = match (&finding.probed, record.target(&finding.target)) {
            _ if path.exists() => continue,
            (Some(tried), _) => store::trial_text(tried.trial, finding)?,
            (_, target) => {
                let origin = target.map(|target| relative(&target.origin, folder));
                CaseFile::of(finding, origin.as_deref()).text(Some(finding))?
            }
        };
        store::write_file(&path, text)?;
    }
    Ok(())
}

/// A relative path lets the corpus move with the repository that holds the kernels.
fn relative(origin: &str, folder: &Path) -> String {
    let file = Some(Path::new(origin)).filter(|origin| origin.is_absolute());
    let path = file.and_then(|file| pathdiff::diff_paths(whole(file), whole(folder)));
    path.map_or_else(|| origin.into(), |path| path.to_string_lossy().into())
}
