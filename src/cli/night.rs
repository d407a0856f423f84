//! `foldfuzz campaign`: one night of a campaign file, and the upkeep that follows it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;

use super::args::Flags;
use super::campaign_file::CampaignFile;
use super::start::{self, Asked, Started};
use super::{Status, corpus, fuzz, resume};
use crate::run::{Job, Work};
use crate::store::{self, Folder, Nights, Record};

pub const EXAMPLE: &str = r#"A campaign file:
  targets = ["kernels/sum.toml", "opencl/tree"]
  time = "2h"
  keep_nights = 30

Examples:
  foldfuzz campaign nightly.toml
  foldfuzz campaign nightly.toml --shard 0/4 --out shards/0 --resume"#;

pub fn campaign(path: Option<PathBuf>, cases: Option<u64>, mut flags: Flags) -> Result<Status> {
    let asked = Asked::new("campaign", &path);
    let file = path.as_deref().map(CampaignFile::read).transpose()?;
    if let Some(file) = file.as_ref().filter(|_| flags.unattended.resume && flags.out.is_none()) {
        let unfinished = |night: &PathBuf| {
            store::load(night).is_ok_and(|r| !r.checkpoint.finished && resume::is_current(&r))
        };
        flags.out = Nights(file.results()).all().into_iter().next().filter(unfinished);
    }
    let (started, file) = match (resume::reopen(&asked, cases, &flags)?, file) {
        (Some((started, _)), Some(file)) => (started, file),
        (Some((started, first)), None) => {
            let path = first.named.first().context("the stored job names no campaign file")?;
            (started, CampaignFile::read(path.as_ref())?)
        }
        (None, file) => {
            let file = file.context("there is no night to resume; give a campaign file")?;
            (begin(asked, &file, cases, flags)?, file)
        }
    };
    // The upkeep for shards is their merge's.
    let is_whole = started.job.course.shard.is_none();
    started.finish(|night, record| if is_whole { keep(&file, night, record) } else { Ok(()) })
}

fn begin(asked: Asked, file: &CampaignFile, cases: Option<u64>, flags: Flags) -> Result<Started> {
    let (mut flags, nights) = (file.complete(flags)?, Nights(file.results()));
    anyhow::ensure!(
        flags.unattended.shard.is_none() || flags.out.is_some(),
        "a campaign's shard needs --out; `merge --campaign` makes a night of the shards"
    );
    if flags.unattended.baseline.is_none() {
        flags.unattended.baseline = nights.baseline()?;
    }
    let baseline = start::load_baseline(&flags)?;
    let targets = fuzz::choose_targets(&file.targets(), &flags)?;
    let cases = cases.or(file.cases.map(Into::into));
    let (mut job, mut notes) = fuzz::plan(Work::Search, targets, cases, &flags)?;
    let (replays, trials) = corpus::read(&file.corpus(), &job.targets, &mut notes)?;
    (job.course.corpus, job.course.errands) = (replays, file.errands(trials, &flags));
    job.course.turns = baseline.as_ref().map(|last| turns(&job, last)).unwrap_or_default();
    let create = |log_all| match flags.out {
        Some(_) => start::new_folder(&flags, log_all),
        None => Folder::create(Some(&nights.begin()?), log_all),
    };
    Started::new(asked, (job, notes), &flags, baseline.as_ref(), file.accepted(), create)
}

/// For each device, the targets in the order of their turns: every one, the least covered first,
/// then the less covered half again, then the least covered quarter once more.
fn turns(job: &Job, last: &Record) -> BTreeMap<String, Vec<usize>> {
    let coverage = last.coverage();
    let on_device = |device: &crate::model::device::Device| {
        let share = |&number: &usize| {
            let name = job.targets[number].name();
            let own = coverage.iter().find(|c| c.target == name && c.device == device.id);
            own.map_or(0.0, |coverage| coverage.share)
        };
        let ranked = (0..job.targets.len())
            .filter(|&number| job.targets[number].api() == device.api)
            .sorted_by(|a, b| share(a).total_cmp(&share(b)))
            .collect_vec();
        let parts = [1, 2, 4].map(|part| &ranked[..ranked.len() / part]);
        (device.id.clone(), parts.concat())
    };
    job.devices.iter().map(on_device).collect()
}

/// Keeps a finished night's findings for good, and prunes old nights.
pub fn keep(file: &CampaignFile, night: &Path, record: &Record) -> Result<()> {
    let nights = Nights(file.results());
    corpus::extend(&file.corpus(), record)?;
    nights.archive(night, record)?;
    file.keep_nights.map_or(Ok(()), |keep| nights.prune(keep.get()))
}
