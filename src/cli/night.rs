//! `foldfuzz campaign` and `foldfuzz merge`, the commands that make a night.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::args::Flags;
use super::campaign_file::CampaignFile;
use super::console::show_record;
use super::exit::ExitStatus;
use super::plan::{choose_targets, load_targets, plan};
use super::{deadline, resume, start};
use crate::campaign::{Merger, baseline, corpus};
use crate::run::Started;
use crate::store::{Invocation, Work, create_dated, is_finished};

pub fn campaign(path: Option<PathBuf>, mut flags: Flags) -> Result<ExitStatus> {
    let invocation = start::invocation("campaign", &path);
    let file = path.as_deref().map(CampaignFile::read).transpose()?;
    deadline::set(flags.unattended.deadline.or(file.as_ref().and_then(|file| file.deadline)));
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

fn begin(invocation: Invocation, file: &CampaignFile, flags: Flags) -> Result<Started> {
    let (mut flags, nights) = (file.complete(flags)?, file.nights());
    ensure!(
        flags.unattended.shard.is_none() || flags.out.is_some(),
        "a campaign's shard needs --out; `merge --campaign` makes a night of the shards"
    );
    let (mut last, mut notes, mut untold) = (start::load_baseline(&flags)?, Vec::new(), false);
    if last.is_none() {
        let latest;
        (latest, notes) = nights.latest();
        untold = latest.as_ref().is_some_and(|(night, record)| !is_finished(night, record));
        (flags.unattended.baseline, last) = latest.unzip();
    }
    // A night goes on without the targets that cannot be loaded, unless there is no other.
    let (mut names, mut broken) = (file.targets(), BTreeMap::new());
    let targets = choose_targets(&Work::Search, &names, &flags).or_else(|error| {
        names.retain(|name| {
            load_targets(std::slice::from_ref(name))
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
        job.schedule.target_order = baseline::target_order(&job, last);
    }
    flags.out = Some(flags.out.map_or_else(|| nights.begin(), Ok)?);
    let mut started = start::begin(invocation, job, &flags, last.as_ref())?;
    (started.record.tracking.accepted, started.record.tracking.broken) = (file.accepted(), broken);
    if let Some(last) = last.filter(|_| untold) {
        baseline::keep_untold(&mut started.record, &last);
    }
    Ok(started)
}

pub fn merge(dirs: &[PathBuf], out: Option<PathBuf>, file: Option<PathBuf>) -> Result<ExitStatus> {
    let nights = file.as_deref().map(CampaignFile::read).transpose()?.map(|file| file.nights());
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
