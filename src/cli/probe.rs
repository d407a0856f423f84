//! `foldfuzz probe`, and the replay of a probe's case files.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use itertools::Itertools;

use super::args::{Flags, Selection, parse_bytes, parse_time};
use super::progress::Progress;
use super::{Status, fuzz, replay};
use crate::generate::List;
use crate::model::api::Api;
use crate::model::trial::{Kind, Probe, Trial};
use crate::probe::{Choice, Skip};
use crate::run::{ProbeJob, ProbeWork};
use crate::store::{self, Folder};

/// Every size is tried with each call and pattern, and every trial is kept.
const MAX_SIZES: u64 = 1024;

pub const EXAMPLES: &str = "\
Probes:
  fill      every fill and memset call, up to and past 2^32 bytes, with contents and guards checked
  soak      long chains of launches and cycles of queues and buffers, watched for leaks
  capacity  how much memory can really be used, and how fast it is as it fills up

Examples:
  foldfuzz probe fill --max-memory 6GiB
  foldfuzz probe fill --skip 'svm: pattern == 1 and size >= 2^31'
  foldfuzz probe soak --device intel --time 5m";

/// What keeps a probe's trials away from trouble, in a search or a replay.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Probes")]
pub struct Caution {
    /// Kinds of memory: buffer, svm, usm, usm-shared [default: all, but on a GPU not svm or usm-shared]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_kind)]
    memory: Vec<Kind>,
    /// Leave trials out: a part of a call's name, an expression in size, offset, pattern, zero and parts, or 'CALL: EXPRESSION'; repeatable
    #[arg(long, value_name = "TEXT")]
    skip: Vec<Skip>,
    /// On a GPU, also make the fills that may hang it, and repeat and shrink hangs
    #[arg(long)]
    risk_hangs: bool,
}

#[derive(Args)]
pub struct ProbeFlags {
    #[arg(value_parser = PossibleValuesParser::new(["fill", "soak", "capacity"]).try_map(|name| name.parse::<Probe>()))]
    probe: Probe,
    /// Sizes to try in place of the probe's own: bytes, or launches for soak
    #[arg(long, value_name = "LIST")]
    size: Option<List>,
    /// The search's time on each device [default: 30s for soak, else no limit]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    time: Option<Duration>,
    /// Call a fill, or a round of launches, a hang after this long [default: scales with the size]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    timeout: Option<Duration>,
    /// The most memory for one trial [default: half of what a CPU has available, or what a GPU has free]
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    max_memory: Option<u64>,
    /// Stop at the first finding
    #[arg(long)]
    fail_fast: bool,
    /// Do not shrink findings
    #[arg(long)]
    no_shrink: bool,
    /// The output folder [default: a new one under results/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    caution: Caution,
}

fn parse_kind(text: &str) -> Result<Kind, &'static str> {
    text.parse().or(Err("the kinds are buffer, svm, usm and usm-shared"))
}

pub fn probe(given: ProbeFlags) -> Result<Status> {
    let ProbeFlags {
        size, time, timeout, max_memory, fail_fast, no_shrink, out, selection, ..
    } = given;
    if let Some(sizes) = &size {
        ensure!(sizes.count() <= MAX_SIZES, "a probe takes at most {MAX_SIZES} sizes");
        ensure!(!sizes.contains(0), "a probe's --size must be at least 1");
    }
    let flags = Flags {
        size,
        time,
        timeout,
        max_memory,
        fail_fast,
        no_shrink,
        out,
        selection,
        ..Flags::default()
    };
    execute(ProbeWork::Search(given.probe), &flags, given.caution)
}

/// The trials in these case files and folders, and the paths that hold a kernel's cases instead.
pub fn stored_trials(paths: &[PathBuf]) -> Result<(Vec<Trial>, Vec<PathBuf>)> {
    let (mut trials, mut others) = (Vec::new(), Vec::new());
    for path in paths {
        let files = if path.is_dir() { replay::case_files(path)? } else { vec![path.clone()] };
        others.extend(files.is_empty().then(|| path.clone()));
        for file in files {
            match replay::is_toml(&file).then(|| store::read_trial(&file)).transpose()?.flatten() {
                Some(trial) => trials.push(trial),
                None => others.push(file),
            }
        }
    }
    Ok((trials, others))
}

impl Caution {
    pub fn choice(self, flags: &Flags) -> Choice {
        Choice {
            sizes: flags.size.iter().flat_map(List::values).take(MAX_SIZES as usize).collect(),
            kinds: self.memory,
            skips: self.skip,
            risk_hangs: self.risk_hangs,
            max_memory: flags.max_memory,
        }
    }
}

pub fn execute(work: ProbeWork, flags: &Flags, caution: Caution) -> Result<Status> {
    let found = flags.selection.choose(&[Api::OpenCl, Api::Cuda], false)?;
    let choice = caution.choice(flags);
    let job = ProbeJob {
        shrink: !flags.no_shrink && matches!(work, ProbeWork::Search(_)),
        work,
        devices: found.devices,
        choice,
        time: flags.time,
        timeout: flags.timeout,
        fail_fast: flags.fail_fast,
        stop: Arc::default(),
    };
    let interrupted = fuzz::on_interrupt(&job.stop)?;
    let folder = Folder::create(flags.out.as_deref(), true)?;
    let path = folder.path().to_owned();
    super::warn(format!("probing {}", job.devices.iter().map(|device| &device.id).join(", ")));
    let progress = Progress::new();
    let done = job.execute(folder, found.notes, &|event| progress.show(event));
    drop(progress);
    fuzz::conclude(done, &path, &interrupted)
}
