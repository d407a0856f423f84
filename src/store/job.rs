//! What a job was asked to do, as far as `--resume` needs it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use strum::Display;

use super::checkpoint::Shard;
use crate::generate::Space;
use crate::model::case::Case;
use crate::model::trial::{Probe, Trial};
use crate::probe::Choice;
use crate::spec::TargetText;
use crate::worker::NamedRuntime;

/// The command whose results a record holds. A campaign's night is a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display)]
#[strum(serialize_all = "lowercase")]
pub enum Command {
    #[default]
    Run,
    Sweep,
    Replay,
    Probe,
}

/// How a job gets its cases.
#[derive(Clone, PartialEq)]
pub enum Work {
    Search,
    Sweep,
    Replay(Vec<Replay>),
    /// It has no cases, only probes.
    Probe,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub space: Space,
    pub seed: u64,
    /// How many cases a search makes for each device.
    pub cases: Option<u64>,
    pub time: Option<Duration>,
    pub timeout: Option<Duration>,
    pub fail_fast: bool,
    pub shrink: bool,
}

/// A stored or typed-in case to run again.
#[derive(Clone, Debug, PartialEq)]
pub struct Replay {
    pub target: usize,
    pub case: Case,
    pub before: Vec<Case>,
    /// Without an input of its own, the case gets those of a sweep's cell.
    pub has_input: bool,
}

/// What runs before and after a job's own rounds, and which shard of it this process does.
#[derive(Clone, Debug, Default)]
pub struct Schedule {
    pub shard: Option<Shard>,
    /// Cases to run before the job's own.
    pub corpus: Vec<Replay>,
    /// By device, the order in which targets get a round, if not each once.
    pub target_order: BTreeMap<String, Vec<usize>>,
    pub probes: Probes,
}

/// The stored trials and the probes that run after a job's rounds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Probes {
    pub trials: Vec<Trial>,
    pub searches: Vec<Probe>,
    pub choice: Choice,
    /// For each probe on each device.
    pub time: Option<Duration>,
}

/// What a command line asks for, beside its flags.
#[derive(Clone, Default)]
pub struct Invocation {
    pub command: String,
    /// The targets, cases or campaign file that it names, with whole paths.
    pub named: Vec<String>,
}

/// The contents of `job.json`.
pub struct StoredJob {
    pub version: String,
    pub invocation: Invocation,
    pub work: Work,
    pub targets: Vec<TargetText>,
    pub settings: Settings,
    pub schedule: Schedule,
    pub log_all: bool,
    pub devices: Vec<String>,
    pub runtimes: Vec<NamedRuntime>,
    pub baseline: Option<PathBuf>,
}
