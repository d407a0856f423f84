//! `--resume`: takes up the job that a folder holds, unless the command line contradicts it.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::args::{Flags, Log, Selection};
use super::start::{Asked, Started, StoredJob, whole};
use super::warn;
use crate::model::device::Device;
use crate::model::finding::{Reproduced, Status};
use crate::run::Job;
use crate::spec::{self, Target, TargetText};
use crate::store::{self, Folder, Record};

/// The flags that were given, and differ from those that the job began with.
fn contradictions(stored: &StoredJob, cases: Option<u64>, flags: &Flags) -> Vec<String> {
    fn differs<T: PartialEq>(given: &Option<T>, stored: &Option<T>) -> bool {
        given.is_some() && given != stored
    }
    fn differ<T: PartialEq>(given: &[T], stored: &[T]) -> bool {
        !given.is_empty() && given != stored
    }
    let (settings, space, unattended) =
        (&stored.settings, &stored.settings.space, &flags.unattended);
    let was = |flag: &str, value: Option<String>| {
        format!("{flag} (it had {})", value.unwrap_or_else(|| "none".into()))
    };
    let time = |time: Option<_>| time.map(|time| humantime::format_duration(time).to_string());
    let shard = stored.course.shard;
    [
        (
            differs(&flags.seed, &Some(settings.seed)),
            was("--seed", Some(settings.seed.to_string())),
        ),
        (differs(&cases, &settings.cases), was("--cases", settings.cases.map(|n| n.to_string()))),
        (differs(&flags.time, &settings.time), was("--time", time(settings.time))),
        (differs(&flags.timeout, &settings.timeout), was("--timeout", time(settings.timeout))),
        (differs(&unattended.shard, &shard), was("--shard", shard.map(|shard| shard.to_string()))),
        (
            differs(&unattended.baseline.as_deref().map(whole), &stored.baseline),
            "--baseline".into(),
        ),
        (differs(&flags.size, &space.sizes), "--size".into()),
        (differs(&flags.wg, &space.wgs), "--wg".into()),
        (differ(&flags.types, &space.types), "--type".into()),
        (differ(&flags.ops, &space.ops), "--op".into()),
        (flags.axes.is_some() && flags.space().axes != space.axes, "--axes".into()),
        (differs(&flags.input, &space.input), "--input".into()),
        (differs(&flags.max_memory, &space.max_memory), "--max-memory".into()),
        (flags.fail_fast && !settings.fail_fast, "--fail-fast".into()),
        (flags.no_shrink && settings.shrink, "--no-shrink".into()),
        (flags.sanitize && !space.sanitize, "--sanitize".into()),
        (flags.log == Log::All && !stored.log_all, "--log".into()),
        (differ(&flags.selection.devices, &stored.devices), "--device".into()),
        (differ(&flags.selection.runtimes, &stored.runtimes), "--runtime".into()),
    ]
    .into_iter()
    .filter_map(|(differs, flag)| differs.then_some(flag))
    .collect()
}

/// Whether a run was of this version of foldfuzz, and of its targets as they are now.
pub fn is_current(record: &Record) -> bool {
    record.version == env!("CARGO_PKG_VERSION") && !record.targets.iter().any(has_changed)
}

fn has_changed(text: &TargetText) -> bool {
    // A library's stored target file has its handshake added.
    spec::load(&text.origin).is_ok_and(|now| {
        now.text.source != text.source || now.text.toml != text.toml && !now.is_library()
    })
}

/// The job in `--out` and what first asked for it; `None` if there is nothing to resume.
pub fn reopen(
    asked: &Asked,
    cases: Option<u64>,
    flags: &Flags,
) -> Result<Option<(Started, Asked)>> {
    let begun = |dir: &&Path| flags.unattended.resume && dir.join(store::RECORD).exists();
    let Some(dir) = flags.out.as_deref().filter(begun) else { return Ok(None) };
    let name = dir.display();
    store::load(dir)?;
    ensure!(
        dir.join(store::JOB).exists(),
        "{name} cannot be resumed: only `run`, `sweep`, `replay` and `campaign` store their job"
    );
    let stored: StoredJob = store::read_json(&dir.join(store::JOB))?;
    let Asked { command, named } = &stored.asked;
    ensure!(
        asked.command == *command,
        "{name} holds a {command}; continue it with `foldfuzz {command} --out {name} --resume`"
    );
    let mut clashes = contradictions(&stored, cases, flags);
    if !asked.named.is_empty() && asked.named != *named {
        let named = if named.is_empty() { "the built-ins".into() } else { named.join(", ") };
        clashes.insert(0, format!("what it runs (it had {named})"));
    }
    if !clashes.is_empty() {
        bail!(
            "{name} was started otherwise, and differs in {}; leave that out to resume it, or give --out a new folder",
            clashes.join(", ")
        );
    }

    let (folder, mut record) = Folder::reopen(dir, stored.log_all)?;
    let targets: Vec<_> =
        stored.targets.iter().map(|text| Target::new(text.clone()).map(Arc::new)).try_collect()?;
    let mut devices = Vec::new();
    if !record.checkpoint.finished {
        let version = env!("CARGO_PKG_VERSION");
        ensure!(
            stored.version == version,
            "{name} was started by foldfuzz {}, whose cases are not those of {version}; give --out a new folder",
            stored.version
        );
        for text in stored.targets.iter().filter(|text| has_changed(text)) {
            warn(format!(
                "the source of {} has changed; the run goes on with the old one",
                text.name
            ));
        }
        devices = find_again(&stored, &mut record)?;
        rewind(dir, &mut record);
    }
    let StoredJob { asked, work, settings, course, .. } = stored;
    let job = Job { work, targets, devices, settings, course, stop: Arc::default() };
    Ok(Some((Started { job, folder, record }, asked)))
}

/// The record's devices that are still here. Their limits shape the cases, so the stored ones hold.
fn find_again(stored: &StoredJob, record: &mut Record) -> Result<Vec<Device>> {
    let selection =
        Selection { devices: stored.devices.clone(), runtimes: stored.runtimes.clone() };
    let languages = record.devices.iter().map(|device| device.api).unique().collect_vec();
    let found = selection.choose(&languages, stored.settings.space.sanitize)?.devices;
    let mut devices = Vec::new();
    record.watch.set_aside.clear();
    for old in record.devices.clone() {
        match found.iter().find(|new| new.id == old.id) {
            Some(new) => {
                if (&new.name, &new.driver) != (&old.name, &old.driver) {
                    let Device { id, name, driver, .. } = new;
                    record.note(format!("when the run was resumed, {id} was {name}, {driver}"));
                }
                devices.push(Device { address: new.address.clone(), ..old });
            }
            None => {
                record.watch.set_aside.insert(old.id, "it was missing on --resume".into());
            }
        }
    }
    if devices.is_empty() {
        let ids = record.devices.iter().map(|device| &device.id).join(", ");
        bail!(super::NothingRan(format!("none of this run's devices is here: {ids}")));
    }
    Ok(devices)
}

/// Takes back what the rounds in flight had added to the findings, as those rounds will run again.
fn rewind(dir: &Path, record: &mut Record) {
    let Record { findings, checkpoint, watch, .. } = record;
    findings.retain_mut(|finding| {
        finding.failures = checkpoint.failures.get(&finding.id).copied().unwrap_or(0);
        // A study that a signal cut short has not found the smallest case, which makes the id.
        let cut_short = finding.failures == 0
            && finding.reproduced == Reproduced::NotTried
            && finding.status != Status::Fixed
            && !watch.rechecks.contains_key(&finding.id);
        if cut_short {
            let _ = fs::remove_dir_all(dir.join("findings").join(&finding.id));
        }
        !cut_short
    });
}
