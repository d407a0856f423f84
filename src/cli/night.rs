//! `foldfuzz campaign` and `foldfuzz merge`, which each add a night to a campaign.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::args::Flags;
use super::campaign_file::CampaignFile;
use super::console::{show_record, warn};
use super::exit::ExitStatus;
use super::plan::{choose_targets, load_targets, plan};
use super::{deadline, resume, start};
use crate::campaign::{Merger, Nights, baseline, corpus};
use crate::model::device::Device;
use crate::run::Started;
use crate::store::{Invocation, Record, Work, create_dated, is_finished};

pub fn campaign(path: Option<PathBuf>, mut flags: Flags) -> Result<ExitStatus> {
    let invocation = start::invocation("campaign", &path);
    let file = path.as_deref().map(CampaignFile::read).transpose()?;
    deadline::set(flags.unattended.deadline.or(file.as_ref().and_then(|file| file.deadline)));
    // Shards run side by side, so they do not wait for each other.
    let whole = file.as_ref().filter(|_| flags.unattended.shard.is_none());
    let _turn = whole.map(|file| take_turn(&file.nights())).transpose()?;
    if let Some(file) = file.as_ref().filter(|_| flags.unattended.resume && flags.out.is_none()) {
        flags.out = file.nights().resumable();
    }
    let (started, file) = match (resume::reopen(&invocation, &flags)?, file) {
        (Some((started, _)), Some(file)) => (started, file),
        (Some((started, first)), None) => {
            let path = first.named.first().context("the stored job names no campaign file")?;
            (started, CampaignFile::read(path.as_ref())?)
        }
        (None, file) => {
            let file = file.context("there is no night to resume; give a campaign file")?;
            (begin(invocation, &file, flags)?, file)
        }
    };
    // Shards become a night when they are merged.
    let nights = started.job.schedule.shard.is_none().then(|| file.nights());
    start::finish(started, |night, record| nights.map_or(Ok(()), |it| it.conclude(night, record)))
}

fn take_turn(nights: &Nights) -> Result<File> {
    nights.take_turn(|| warn("waiting for a night of this campaign that is under way"))
}

/// Keeps a night from passing if a device that the previous night had, or was missing, is absent
/// and the campaign still asks for it. Named runtimes are checked elsewhere.
fn miss_devices(started: &mut Started, last: &Record, flags: &Flags) {
    let Started { job, record, .. } = started;
    let is_asked_for = |device: &&Device| {
        let simulated = flags.sanitize && device.api.dialect().simulated_sanitizers;
        flags.selection.wants(device)
            && device.address.icd.is_none()
            && simulated == device.is_oclgrind()
            && !job.targets_on(device).is_empty()
    };
    for old in last.devices.iter().chain(&last.tracking.missing_devices).filter(is_asked_for) {
        if job.devices.iter().all(|device| device.id != old.id) {
            let advice = "if it has gone for good, name the others in `devices`";
            record.claim.obstruct(format!("nothing ran on {}; {advice}", old.id));
            if record.device(&old.id).is_none() {
                record.tracking.missing_devices.push(old.clone());
            }
        }
    }
}

fn begin(invocation: Invocation, file: &CampaignFile, flags: Flags) -> Result<Started> {
    let (mut flags, nights) = (file.complete(flags)?, file.nights());
    ensure!(
        flags.unattended.shard.is_none() || flags.out.is_some(),
        "a campaign's shard needs --out; `merge --campaign` makes a night of the shards"
    );
    let (mut last, mut notes, mut unreported) = (start::load_baseline(&flags)?, Vec::new(), false);
    if last.is_none() {
        let latest;
        (latest, notes) = nights.latest();
        unreported = latest.as_ref().is_some_and(|(night, record)| !is_finished(night, record));
        (flags.unattended.baseline, last) = latest.unzip();
    }
    // A night goes on without the targets that cannot be loaded, unless there is no other.
    let (mut names, mut broken) = (file.targets(), BTreeMap::new());
    let targets = choose_targets(&Work::Search, &names, &flags).or_else(|error| {
        names.retain(|name| {
            load_targets(std::slice::from_ref(name), &flags)
                .map_err(|error| broken.insert(name.clone(), format!("{error:#}")))
                .is_ok()
        });
        if names.is_empty() { Err(error) } else { choose_targets(&Work::Search, &names, &flags) }
    });
    let mut job = plan(Work::Search, targets?, &flags)?;
    job.notes.extend(notes);
    file.add_probes(&mut job.schedule.probes);
    corpus::schedule(&nights.corpus, &mut job)?;
    if let Some(last) = &last {
        corpus::schedule_paths(last, &mut job);
        job.schedule.target_order = baseline::target_order(&job, last);
    }
    flags.out = Some(flags.out.map_or_else(|| nights.begin(), Ok)?);
    let mut started = start::begin(invocation, job, &flags, last.as_ref())?;
    (started.record.tracking.accepted, started.record.tracking.broken) = (file.accepted(), broken);
    last.iter().for_each(|last| started.record.tracking.paths.clone_from(&last.tracking.paths));
    last.iter().for_each(|last| miss_devices(&mut started, last, &flags));
    if let Some(last) = last.filter(|_| unreported) {
        baseline::keep_unreported(&mut started.record, &last);
    }
    Ok(started)
}

pub fn merge(dirs: &[PathBuf], out: Option<PathBuf>, file: Option<PathBuf>) -> Result<ExitStatus> {
    let nights = file.as_deref().map(CampaignFile::read).transpose()?.map(|file| file.nights());
    let _turn = nights.as_ref().map(take_turn).transpose()?;
    let merger = Merger::read(dirs)?;
    let path = match (out, &nights) {
        (Some(out), _) => out,
        (_, Some(nights)) => nights.begin()?,
        _ => create_dated("results".as_ref())?,
    };
    let campaign = nights.as_ref().map(|nights| nights.campaign.clone());
    let record = merger.write(&path, campaign, |night, record| {
        nights.map_or(Ok(()), |it| it.conclude(night, record))
    })?;
    show_record(&record, Some(&path));
    ExitStatus::of_record(&record)
}
