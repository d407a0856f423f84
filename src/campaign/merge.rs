//! Joins the folders of shards into one, as if a single run had done it all.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::compare::same_fault;
use crate::model::finding::{Finding, Status};
use crate::run::Recorder;
use crate::spec::TargetText;
use crate::store::{self, Folder, Recheck, Record, Shard, StoredJob};

/// The merged record of some folders. They are read one by one, so memory does not grow with their
/// rows.
pub struct Merger {
    record: Record,
    /// Each folder, and the length of its `cases.csv` that its record accounts for.
    tables: Vec<(PathBuf, u64)>,
    /// Each finding's id, and the folder that has its reproducer.
    homes: Vec<(String, PathBuf)>,
}

/// What two jobs differ in, if they cannot be shards of one.
fn difference(a: &StoredJob, b: &StoredJob) -> Option<&'static str> {
    // Another node may have the same kernels under another path.
    let texts = |job: &StoredJob| {
        job.targets
            .iter()
            .map(|it| TargetText { origin: String::new(), ..it.clone() })
            .collect_vec()
    };
    let differences = [
        (a.version != b.version, "version of foldfuzz"),
        (texts(a) != texts(b), "targets"),
        (a.work != b.work, "cases"),
        (a.settings != b.settings, "settings"),
        (a.schedule.corpus != b.schedule.corpus, "corpus"),
        (a.schedule.probes != b.schedule.probes, "probes"),
    ];
    differences.into_iter().find_map(|(differs, what)| differs.then_some(what))
}

/// The shards that have been read so far, which must all belong to one job.
#[derive(Default)]
struct Shards {
    /// The first folder, and its job if it is a shard.
    first: Option<(PathBuf, Option<(Shard, StoredJob)>)>,
    present: BTreeSet<u64>,
}

impl Shards {
    fn add(&mut self, dir: &Path, record: &Record) -> Result<()> {
        let own = record.checkpoint.shard.map(|shard| store::load_job(dir).map(|job| (shard, job)));
        let (own, name) = (own.transpose()?, dir.display());
        if let Some((shard, _)) = &own {
            ensure!(self.present.insert(shard.index), "{name} is shard {shard} a second time");
        }
        let Some((first, theirs)) = &self.first else {
            self.first = Some((dir.into(), own));
            return Ok(());
        };
        let first = first.display();
        let problem = match (&own, theirs) {
            (None, None) => None,
            (Some((a, job)), Some((b, other))) if a.count == b.count => {
                let [seed, theirs] = [job, other].map(|job| job.settings.seed);
                ensure!(seed == theirs, "{name} has seed {seed}, and {first} has {theirs}");
                difference(job, other).map(|what| format!("they differ in their {what}"))
            }
            _ => Some("their --shard differs".into()),
        };
        problem.map_or(Ok(()), |it| bail!("{name} and {first} are not shards of one job: {it}"))
    }
}

impl Merger {
    pub fn read(dirs: &[PathBuf]) -> Result<Self> {
        let (begun, absent): (Vec<_>, Vec<_>) =
            dirs.iter().partition(|dir| dir.join(store::RECORD).exists());
        let twice = begun.iter().duplicates_by(|dir| dir.canonicalize().ok()).next();
        twice.map_or(Ok(()), |dir| bail!("{} is named twice", dir.display()))?;
        let (mut shards, mut merger) = (Shards::default(), None);
        for dir in begun {
            let record = store::load(dir)?;
            shards.add(dir, &record)?;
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
        // A shard that never started has no folder. Among other runs, that is a mistyped name.
        let count = shards.first.and_then(|first| first.1).map_or(0, |(shard, _)| shard.count);
        for dir in absent.into_iter().filter(|_| count == 0) {
            store::load(dir)?;
        }
        let Some(mut merger) = merger else { bail!("there is no folder to merge") };
        let missing = (0..count).filter(|index| !shards.present.contains(index));
        merger.record.tracking.missing_shards.extend(missing);
        merger.settle();
        Ok(merger)
    }

    fn like(first: &Record) -> Self {
        let mut record = Record::new(first.command, first.seed);
        record.environment.clone_from(&first.environment);
        record.tracking.started.clone_from(&first.tracking.started);
        record.tracking.nights.clone_from(&first.tracking.nights);
        record.tracking.titles.clone_from(&first.tracking.titles);
        Self { record, tables: Vec::new(), homes: Vec::new() }
    }

    fn add(&mut self, dir: &Path, mut part: Record) -> Result<()> {
        let (name, own, theirs) = (dir.display(), self.record.command, part.command);
        ensure!(own == theirs, "{name} holds a {theirs}, which cannot join a {own}");
        let bytes = part.checkpoint.logged.bytes;
        let length = dir.join("cases.csv").metadata().map_or(0, |file| file.len());
        ensure!(length >= bytes, "{name} has less of its cases.csv than its record says");
        self.tables.push((dir.into(), bytes));
        match part.checkpoint.shard {
            _ if part.checkpoint.finished => {}
            Some(shard) => self.record.tracking.unfinished_shards.push(shard.index),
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
        let recheck = part.tracking.rechecks.get(&finding.id).cloned();
        let by_id = record.findings.iter().position(|known| known.id == finding.id);
        // Each shard shrinks a fault by itself, and they may end at different cases.
        let by_cause = || {
            let fresh = |f: &Finding| f.status == Status::New;
            let same = |known: &Finding| {
                same_fault(record, known, &finding) || same_fault(record, &finding, known)
            };
            record.findings.iter().position(|k| fresh(k) && fresh(&finding) && same(k))
        };
        let Some(at) = by_id.or_else(by_cause) else {
            record.tracking.rechecks.extend(recheck.map(|recheck| (finding.id.clone(), recheck)));
            self.homes.push((finding.id.clone(), dir.into()));
            return record.findings.push(finding);
        };
        let (known, theirs) = (&record.findings[at], record.tracking.rechecks.get(&finding.id));
        // A failure in any shard counts before a pass, and a pass before a case that was not tried.
        let weight = |finding: &Finding, recheck: Option<&Recheck>| match (finding.status, recheck)
        {
            (Status::Fixed, _) => 1,
            (_, None | Some(Recheck::Failed | Recheck::Passed)) => 2,
            _ if finding.failures > 1 => 2,
            _ => 0,
        };
        let rank = |f: &Finding, recheck| {
            let shape = f.test.case().map(|case| (case.shape.bulk(), case.shape.wg));
            let size = shape.or(f.test.trial().map(|trial| (trial.size(), 0)));
            (weight(f, recheck), Reverse((size, f.id.clone())))
        };
        let prevails = rank(&finding, recheck.as_ref()) > rank(known, theirs);
        // Each shard has counted the failure of a known finding's own case.
        let shared = u64::from(recheck.is_some() && theirs.is_some());
        let known = &mut record.findings[at];
        if prevails {
            record.tracking.rechecks.extend(recheck.map(|recheck| (finding.id.clone(), recheck)));
            self.homes[at] = (finding.id.clone(), dir.into());
            std::mem::swap(known, &mut finding);
        }
        record.matrices.rename(&finding.id, &known.id);
        known.failures = known.failures.saturating_add(finding.failures).saturating_sub(shared);
        finding.scopes.retain(|scope| !known.scopes.contains(scope));
        known.scopes.extend(finding.scopes);
    }

    fn settle(&mut self) {
        let Record { findings, tracking, devices, targets, checkpoint, .. } = &mut self.record;
        for finding in findings.iter_mut().filter(|finding| finding.status == Status::New) {
            if tracking.rechecks.contains_key(&finding.id)
                && !tracking.unreported.contains(&finding.id)
            {
                finding.status = Status::Known;
            }
        }
        tracking.missing_devices.retain(|missing| devices.iter().all(|d| d.id != missing.id));
        tracking.absent_targets.retain(|absent| targets.iter().all(|t| t.name != absent.name));
        tracking.unfinished_shards.sort_unstable();
        checkpoint.finished = true;
    }

    /// Writes the merged folder beside `out`, calls `keep`, and then moves it into place in one
    /// step.
    pub fn write(
        mut self,
        out: &Path,
        campaign: Option<String>,
        keep: impl FnOnce(&Path, &Record) -> Result<()>,
    ) -> Result<Record> {
        let draft = Folder::draft_of(out)?;
        self.record.tracking.campaign = campaign;
        let written = self.write_in(&draft).and_then(|record| {
            keep(&draft, &record)?;
            fs::rename(&draft, out).with_context(|| format!("cannot create {}", out.display()))?;
            Ok(record)
        });
        written.inspect_err(|_| _ = fs::remove_dir_all(&draft))
    }

    fn write_in(self, dir: &Path) -> Result<Record> {
        let mut folder = Folder::create(Some(dir), true)?;
        for (dir, bytes) in &self.tables {
            folder.append(dir, *bytes)?;
        }
        for (id, home) in &self.homes {
            store::copy_finding(id, home, folder.path())?;
        }
        let mut recorder = Recorder::new(self.record, folder);
        recorder.write_reports()?;
        recorder.save()?;
        Ok(recorder.record)
    }
}
