//! `--resume`: continues the job that a folder holds, unless the command line contradicts it.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use humantime::format_duration;
use itertools::Itertools;

use super::args::{Flags, Log, Selection};
use super::console::warn;
use super::exit::NothingRan;
use crate::campaign::resume;
use crate::run::{Job, Started};
use crate::spec::Target;
use crate::store::{self, Folder, Invocation, Schedule, Settings, StoredJob};
use crate::system::files::canonical;

/// The flags that were given, and differ from those that the job began with.
fn contradictions(stored: &StoredJob, flags: &Flags) -> Vec<String> {
    fn differs<T: PartialEq>(given: &Option<T>, stored: &Option<T>) -> bool {
        given.is_some() && given != stored
    }
    fn differ<T: PartialEq>(given: &[T], stored: &[T]) -> bool {
        !given.is_empty() && given != stored
    }
    fn was(flag: &str, value: Option<impl Display>) -> String {
        format!("{flag} (it had {})", value.map_or("none".into(), |value| value.to_string()))
    }
    let StoredJob { settings, schedule: Schedule { shard, probes, .. }, .. } = stored;
    let Settings { space, seed, cases, time, timeout, .. } = settings;
    let (choice, baseline) = (&probes.choice, flags.unattended.baseline.as_ref().map(canonical));
    let all = [
        (differs(&flags.seed, &Some(*seed)), was("--seed", Some(seed))),
        (differs(&flags.cases, cases), was("--cases", *cases)),
        (differs(&flags.time, time), was("--time", time.map(format_duration))),
        (differs(&flags.timeout, timeout), was("--timeout", timeout.map(format_duration))),
        (differs(&flags.unattended.shard, shard), was("--shard", *shard)),
        (differs(&baseline, &stored.baseline), "--baseline".into()),
        (differs(&flags.size, &space.sizes), "--size".into()),
        (differs(&flags.wg, &space.wgs), "--wg".into()),
        (differs(&flags.rows, &space.rows), "--rows".into()),
        (differs(&flags.inner, &space.inner), "--inner".into()),
        (!flags.dims.is_empty() && flags.space().dims != space.dims, "--dim".into()),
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
        (differ(&flags.trials.memory, &choice.kinds), "--memory".into()),
        (differ(&flags.trials.skip, &choice.skips), "--skip".into()),
        (flags.risk_hangs && !choice.risk_hangs, "--risk-hangs".into()),
    ];
    all.into_iter().filter_map(|(differs, flag)| differs.then_some(flag)).collect()
}

/// The job in `--out` and the command that started it; `None` if there is nothing to resume.
pub fn reopen(invocation: &Invocation, flags: &Flags) -> Result<Option<(Started, Invocation)>> {
    let begun = |dir: &&Path| flags.unattended.resume && dir.join(store::RECORD).exists();
    let Some(dir) = flags.out.as_deref().filter(begun) else { return Ok(None) };
    let name = dir.display();
    let stored = store::load_job(dir).with_context(|| format!("{name} cannot be resumed"))?;
    let Invocation { command, named } = &stored.invocation;
    ensure!(
        invocation.command == *command,
        "{name} holds a {command}; continue it with `foldfuzz {command} --out {name} --resume`"
    );
    let mut clashes = contradictions(&stored, flags);
    if !invocation.named.is_empty() && invocation.named != *named {
        let named = if named.is_empty() { "the built-ins".into() } else { named.join(", ") };
        clashes.insert(0, format!("what it runs (it had {named})"));
    }
    let advice = "leave that out to resume it, or give --out a new folder";
    let all = clashes.join(", ");
    ensure!(clashes.is_empty(), "{name} was started otherwise, and differs in {all}; {advice}");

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
        for name in stored.targets.iter().filter(|it| resume::has_changed(it)).map(|it| &it.name) {
            warn(format!("the source of {name} has changed; the run goes on with the old one"));
        }
        let selection = Selection { devices: stored.devices, runtimes: stored.runtimes };
        let apis = record.devices.iter().map(|device| device.api).unique().collect_vec();
        let mut found = selection.choose(&apis, stored.settings.space.sanitize, |_| true)?;
        if record.devices.iter().any(|it| it.is_simulated() && !it.interprets_ptx()) {
            selection.add_race_detector(&mut found.devices, &mut found.notes);
        }
        devices = resume::devices(&mut record, &found.devices);
        let ids = record.devices.iter().map(|device| &device.id).join(", ");
        ensure!(
            !devices.is_empty(),
            NothingRan(format!("none of this run's devices is here: {ids}"))
        );
        resume::rewind(dir, &mut record);
    }
    record.tracking.strict |= flags.unattended.strict;
    let StoredJob { invocation, work, settings, schedule, .. } = stored;
    let job = Job {
        work,
        targets,
        devices,
        settings,
        schedule,
        notes: vec![],
        obstacles: vec![],
        stop: Arc::default(),
        expired: Arc::default(),
    };
    Ok(Some((Started { job, folder, record }, invocation)))
}
