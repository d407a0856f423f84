//! `foldfuzz campaign` and `foldfuzz merge`, the commands that make a night.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::args::Flags;
use super::campaign_file::CampaignFile;
use super::console::show_record;
use super::exit::ExitStatus;
use super::plan::{choose_targets, plan};
use super::{resume, start};
use crate::campaign::{Merger, baseline, corpus};
use crate::run::Started;
use crate::store::{Folder, Invocation, Work};

pub fn campaign(path: Option<PathBuf>, mut flags: Flags) -> Result<ExitStatus> {
    let invocation = start::invocation("campaign", &path);
    let file = path.as_deref().map(CampaignFile::read).transpose()?;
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
    if flags.unattended.baseline.is_none() {
        flags.unattended.baseline = nights.baseline()?;
    }
    let last = start::load_baseline(&flags)?;
    let mut job =
        plan(Work::Search, choose_targets(&Work::Search, &file.targets(), &flags)?, &flags)?;
    file.add_probes(&mut job.schedule.probes);
    corpus::schedule(&nights.corpus, &mut job)?;
    if let Some(last) = &last {
        job.schedule.target_order = baseline::target_order(&job, last);
    }
    flags.out = Some(flags.out.map_or_else(|| nights.begin(), Ok)?);
    let mut started = start::begin(invocation, job, &flags, last.as_ref())?;
    started.record.tracking.accepted = file.accepted();
    Ok(started)
}

pub fn merge(dirs: &[PathBuf], out: Option<PathBuf>, file: Option<PathBuf>) -> Result<ExitStatus> {
    let nights = file.as_deref().map(CampaignFile::read).transpose()?.map(|file| file.nights());
    let merger = Merger::read(dirs)?;
    let out = out.map(Ok).or_else(|| Some(nights.as_ref()?.begin())).transpose()?;
    let folder = Folder::create(out.as_deref(), true)?;
    let path = folder.path().to_owned();
    let record = merger.write(folder)?;
    show_record(&record, Some(&path));
    nights.map_or(Ok(()), |nights| nights.conclude(&path, &record))?;
    ExitStatus::of_record(&record)
}
