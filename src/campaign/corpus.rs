//! A campaign's corpus: the cases that each night runs first, to which new findings are added.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use itertools::Itertools;
use walkdir::WalkDir;

use crate::model::device::DeviceKind;
use crate::model::finding::{Status, Test};
use crate::model::outcome::Verdict;
use crate::run::{Job, fit};
use crate::spec::Target;
use crate::store::{self, CaseFile, Record, Replay};
use crate::system::files::canonical;

pub fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

/// The case files in and below a folder, in order.
pub fn case_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter();
    let paths =
        entries.map_ok(|entry| entry.into_path()).filter_ok(|it| is_toml(it) && !it.is_dir());
    paths.try_collect().with_context(|| format!("cannot read {}", folder.display()))
}

/// Schedules the corpus's tests. A case that fits no target is noted, since targets come and go.
pub fn schedule(folder: &Path, job: &mut Job) -> Result<()> {
    for path in if folder.exists() { case_files(folder)? } else { Vec::new() } {
        let file = match CaseFile::read(&path) {
            Ok(file) => file,
            Err(error) => {
                job.notes.push(format!("a case of the corpus was not run: {error:#}"));
                continue;
            }
        };
        match file {
            CaseFile { test: Test::Probe(trial), .. } => job.schedule.probes.trials.push(trial),
            CaseFile { test: Test::Reduction(case), target, before, has_input } => {
                match assign(Replay { target: 0, case, before, has_input }, target, &job.targets) {
                    Ok(replay) => job.schedule.corpus.push(replay),
                    Err(why) => job.notes.push(format!("{} was not run: {why}", path.display())),
                }
            }
        }
    }
    job.schedule.corpus.sort_by_key(|replay| replay.target);
    Ok(())
}

/// Schedules the cases that an earlier night kept for their paths, where they still fit their target.
pub fn schedule_paths(last: &Record, job: &mut Job) {
    for (target, own) in job.targets.iter().enumerate() {
        for mut case in last.tracking.paths.get(own.name()).into_iter().flatten().cloned() {
            if fit(own, &mut case, &mut []).is_ok() {
                job.schedule.corpus.push(Replay {
                    target,
                    case,
                    before: Vec::new(),
                    has_input: true,
                });
            }
        }
    }
    job.schedule.corpus.sort_by_key(|replay| replay.target);
}

fn assign(mut replay: Replay, name: Option<String>, all: &[Arc<Target>]) -> Result<Replay, String> {
    let name = name.ok_or("it names no target")?;
    let number = all.iter().position(|target| canonical(&target.text.origin) == canonical(&name));
    let target = number.ok_or_else(|| format!("{name} is not one of the campaign's targets"))?;
    fit(&all[target], &mut replay.case, &mut replay.before)?;
    Ok(Replay { target, ..replay })
}

/// Adds the findings that this night was the first to see.
pub(super) fn extend(folder: &Path, record: &Record) -> Result<()> {
    let fresh = record.findings.iter().filter(|finding| {
        // A GPU may be shared, and is not made to hang again each night.
        let on_gpu = record.device(&finding.device).is_some_and(|it| it.kind == DeviceKind::Gpu);
        finding.status != Status::Fixed
            && (!record.tracking.rechecks.contains_key(&finding.id)
                || record.tracking.unreported.contains(&finding.id))
            && !(on_gpu && finding.verdict() == Verdict::Hang)
    });
    for finding in fresh {
        // The folder must exist for a path to be relative to it.
        std::fs::create_dir_all(folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        let path = folder.join(format!("{}.toml", finding.id));
        let origin = record.target(&finding.target).map(|target| relative(&target.origin, folder));
        if !path.exists() {
            store::write_file(&path, CaseFile::text(finding, origin.as_deref())?)?;
        }
    }
    Ok(())
}

/// A relative path lets the corpus move with the repository that holds the kernels.
fn relative(origin: &str, folder: &Path) -> String {
    let file = Some(Path::new(origin)).filter(|origin| origin.is_absolute());
    let path = file.and_then(|file| pathdiff::diff_paths(canonical(file), canonical(folder)));
    path.map_or_else(|| origin.into(), |path| path.to_string_lossy().into())
}
