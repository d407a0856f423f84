//! Joins the folders of shards into one, as if a single run had done it all.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use serde_json::Value;

use super::compare::same_fault;
use crate::model::finding::{Finding, Status};
use crate::run::Recorder;
use crate::store::{self, Folder, Recheck, Record, Shard};

/// The sum of some folders. Each is read in turn, so memory does not grow with their rows.
pub struct Merger {
    record: Record,
    /// Each folder, and the length of its `cases.csv` that its record accounts for.
    tables: Vec<(PathBuf, u64)>,
    /// Each finding's id, and the folder that has its reproducer.
    homes: Vec<(String, PathBuf)>,
}

/// What all shards of one job have in common.
fn job_of(dir: &Path) -> Result<Value> {
    let job: Value = store::read_json(&dir.join(store::JOB))?;
    // Another node may have the same kernels under another path.
    let targets = job["targets"].as_array().into_iter().flatten();
    let targets = targets.map(|text| [&text["name"], &text["toml"], &text["source"]]).collect_vec();
    Ok(serde_json::json!({
        "version of foldfuzz": job["version"],
        "targets": targets,
        "cases": job["work"],
        "settings": job["settings"],
        "corpus": job["course"]["corpus"],
        "probes": job["course"]["errands"],
    }))
}

/// The shards that have been met, which must all be of one job.
#[derive(Default)]
struct Roll {
    first: Option<(PathBuf, Option<Shard>, u64, Value)>,
    present: BTreeSet<u64>,
}

impl Roll {
    fn call(&mut self, dir: &Path, record: &Record) -> Result<()> {
        let (shard, name) = (record.checkpoint.shard, dir.display());
        let job = if shard.is_some() { job_of(dir)? } else { Value::Null };
        let (first, theirs, seed, their_job) =
            self.first.get_or_insert_with(|| (dir.into(), shard, record.seed, job.clone()));
        let first = first.display();
        match (shard, *theirs) {
            (None, None) => return Ok(()),
            (Some(own), Some(theirs)) if own.count == theirs.count => {
                ensure!(self.present.insert(own.index), "{name} is shard {own} a second time");
            }
            _ => bail!("{name} and {first} are not shards of one job: their --shard differs"),
        }
        ensure!(record.seed == *seed, "{name} has seed {}, and {first} has {seed}", record.seed);
        let differing = job.as_object().into_iter().flatten().find(|(k, v)| their_job[k] != **v);
        differing.map_or(Ok(()), |(what, _)| {
            bail!("{name} and {first} are not shards of one job: they differ in their {what}")
        })
    }
}

impl Merger {
    pub fn read(dirs: &[PathBuf]) -> Result<Self> {
        let (begun, absent): (Vec<_>, Vec<_>) =
            dirs.iter().partition(|dir| dir.join(store::RECORD).exists());
        let twice = begun.iter().duplicates_by(|dir| dir.canonicalize().ok()).next();
        twice.map_or(Ok(()), |dir| bail!("{} is named twice", dir.display()))?;
        let (mut roll, mut merger) = (Roll::default(), None);
        for dir in begun {
            let record = store::load(dir)?;
            roll.call(dir, &record)?;
            let merger = merger.get_or_insert_with(|| Self::like(&record));
            for text in &record.targets {
                let earlier = merger.record.target(&text.name);
                ensure!(
                    earlier.is_none_or(|it| (&it.toml, &it.source) == (&text.toml, &text.source)),
                    "{} and an earlier folder each have another target named {}",
                    dir.display(),
                    text.name
                );
            }
            merger.add(dir, record)?;
        }
        // A shard that never started has no folder. Among other runs, that is a slip of the pen.
        let count = roll.first.and_then(|first| first.1).map_or(0, |shard| shard.count);
        for dir in absent.into_iter().filter(|_| count == 0) {
            store::load(dir)?;
        }
        let Some(mut merger) = merger else { bail!("there is no folder to merge") };
        let missing = (0..count).filter(|index| !roll.present.contains(index));
        merger.record.watch.missing_shards.extend(missing);
        merger.settle();
        Ok(merger)
    }

    fn like(first: &Record) -> Self {
        let mut record = Record::new(first.mode, first.seed);
        record.environment.clone_from(&first.environment);
        record.watch.started.clone_from(&first.watch.started);
        record.watch.nights.clone_from(&first.watch.nights);
        record.watch.titles.clone_from(&first.watch.titles);
        Self { record, tables: Vec::new(), homes: Vec::new() }
    }

    fn add(&mut self, dir: &Path, mut part: Record) -> Result<()> {
        let (name, mode) = (dir.display(), self.record.mode);
        ensure!(part.mode == mode, "{name} holds a {}, which cannot join a {mode}", part.mode);
        let bytes = part.checkpoint.logged.bytes;
        let length = dir.join("cases.csv").metadata().map_or(0, |file| file.len());
        ensure!(length >= bytes, "{name} has less of its cases.csv than its record says");
        self.tables.push((dir.into(), bytes));
        match part.checkpoint.shard {
            _ if part.checkpoint.finished => {}
            Some(shard) => self.record.watch.unfinished_shards.push(shard.index),
            None => self.record.note(format!("{name} had not finished")),
        }
        self.record.absorb(&part);
        for finding in std::mem::take(&mut part.findings) {
            self.join(dir, finding, &part);
        }
        Ok(())
    }

    fn join(&mut self, dir: &Path, mut finding: Finding, part: &Record) {
        let record = &mut self.record;
        let recheck = part.watch.rechecks.get(&finding.id).cloned();
        let by_id = record.findings.iter().position(|known| known.id == finding.id);
        // Shards study a fault apart, and may shrink it to different cases.
        let by_cause = || {
            let fresh = |f: &Finding| f.status == Status::New;
            let same = |known: &Finding| {
                same_fault(record, known, &finding) || same_fault(record, &finding, known)
            };
            record.findings.iter().position(|k| fresh(k) && fresh(&finding) && same(k))
        };
        let Some(at) = by_id.or_else(by_cause) else {
            record.watch.rechecks.extend(recheck.map(|recheck| (finding.id.clone(), recheck)));
            self.homes.push((finding.id.clone(), dir.into()));
            return record.findings.push(finding);
        };
        let (known, theirs) = (&record.findings[at], record.watch.rechecks.get(&finding.id));
        // That a fault showed outweighs that it passed, which outweighs that it was not tried.
        let weight = |finding: &Finding, recheck: Option<&Recheck>| match (finding.status, recheck)
        {
            (Status::Fixed, _) => 1,
            (_, None | Some(Recheck::Failed | Recheck::Passed)) => 2,
            _ if finding.failures > 1 => 2,
            _ => 0,
        };
        let rank = |f: &Finding, recheck| {
            (
                weight(f, recheck),
                std::cmp::Reverse((f.case.shape.size, f.case.shape.wg, f.id.clone())),
            )
        };
        let prevails = rank(&finding, recheck.as_ref()) > rank(known, theirs);
        // Each shard has counted the failure of a known finding's own case.
        let shared = u64::from(recheck.is_some() && theirs.is_some());
        let known = &mut record.findings[at];
        if prevails {
            record.watch.rechecks.extend(recheck.map(|recheck| (finding.id.clone(), recheck)));
            self.homes[at] = (finding.id.clone(), dir.into());
            std::mem::swap(known, &mut finding);
        }
        known.failures = known.failures.saturating_add(finding.failures).saturating_sub(shared);
        finding.scopes.retain(|scope| !known.scopes.contains(scope));
        known.scopes.extend(finding.scopes);
    }

    fn settle(&mut self) {
        let Record { findings, watch, devices, targets, checkpoint, .. } = &mut self.record;
        for finding in findings.iter_mut().filter(|finding| finding.status == Status::New) {
            if watch.rechecks.contains_key(&finding.id) {
                finding.status = Status::Known;
            }
        }
        watch.missing_devices.retain(|missing| devices.iter().all(|d| d.id != missing.id));
        watch.absent_targets.retain(|absent| targets.iter().all(|t| t.name != absent.name));
        watch.unfinished_shards.sort_unstable();
        checkpoint.finished = true;
    }

    pub fn write(self, mut folder: Folder) -> Result<Record> {
        for (dir, bytes) in &self.tables {
            folder.append(dir, *bytes)?;
        }
        for (id, home) in &self.homes {
            let [from, to] = [home, folder.path()].map(|dir| dir.join("findings").join(id));
            store::copy_missing(&from, &to)?;
        }
        let mut recorder = Recorder { record: self.record, folder, cells: 0 };
        recorder.finish()?;
        Ok(recorder.record)
    }
}
