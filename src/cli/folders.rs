//! `merge` and `diff`, which work on output folders and need no device.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;

use super::campaign_file::CampaignFile;
use super::{Status, fuzz, night, say};
use crate::campaign::{self, Merger};
use crate::report;
use crate::store::{self, Folder, Nights};

#[derive(Args)]
pub struct MergeFlags {
    /// The shards' output folders; one that is not there counts as a missing shard
    #[arg(value_name = "DIR", required = true)]
    dirs: Vec<PathBuf>,
    /// The joined folder [default: a new one under results/, or a new night of the campaign]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Keep the result as a night of this campaign: extend its corpus and prune its old nights
    #[arg(long, value_name = "FILE")]
    campaign: Option<PathBuf>,
}

pub fn merge(MergeFlags { dirs, out, campaign }: MergeFlags) -> Result<Status> {
    let file = campaign.as_deref().map(CampaignFile::read).transpose()?;
    let merger = Merger::read(&dirs)?;
    let out = match (out, &file) {
        (None, Some(file)) => Some(Nights(file.results()).begin()?),
        (out, _) => out,
    };
    let folder = Folder::create(out.as_deref(), true)?;
    let path = folder.path().to_owned();
    let record = merger.write(folder)?;
    say(report::console(&record, console::colors_enabled()).trim_end());
    say(format!("Reports: {}", path.join("report.html").display()));
    file.map_or(Ok(()), |file| night::keep(&file, &path, &record))?;
    fuzz::status(&record)
}

pub fn diff(old: &Path, new: &Path) -> Result<Status> {
    let record = campaign::compare(&store::load(old)?, new)?;
    say(report::changes(&record).trim_end());
    Ok(if record.has_new_finding() { Status::Found } else { Status::Clean })
}
