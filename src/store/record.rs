//! Everything that is known about one run, in bounded space.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::SystemTime;

use super::checkpoint::Checkpoint;
use super::claim::Claim;
use super::job::Command;
use super::matrices::{Matrices, MatrixKey};
use super::text::hide_home;
use super::tracking::{Night, Tracking};
use crate::model::case::Case;
use crate::model::device::Device;
use crate::model::element::Element;
use crate::model::finding::{Finding, Status};
use crate::model::operator::Operator;
use crate::model::outcome::{Limit, Outcome, Verdict};
use crate::model::trial::Tried;
use crate::spec::TargetText;

const MAX_NOTES: usize = 100;
const LONGEST_NOTE: usize = 4000;
const MAX_LIMITS: usize = 1000;

/// The variables that bear on a runtime; one that ends in `_` is a prefix. Reports get published,
/// so no other variable is stored.
const VARIABLES: &str = "CL_CONFIG_ CUDA_DEVICE_ORDER CUDA_FORCE_PTX_JIT CUDA_LAUNCH_BLOCKING \
    CUDA_MODULE_LOADING CUDA_VISIBLE_DEVICES GPU_DEVICE_ORDINAL LP_NATIVE_VECTOR_WIDTH \
    LP_NUM_THREADS OCLGRIND_ OCL_ICD_ ONEAPI_DEVICE_SELECTOR POCL_ RUSTICL_ SYCL_DEVICE_FILTER";

/// A limit that some case ran into.
#[derive(Clone, Debug, PartialEq)]
pub struct LimitMet {
    pub target: String,
    pub device: String,
    pub element: Element,
    pub op: Operator,
    pub limit: Limit,
}

/// The contents of `record.json`.
#[derive(Clone, Debug, Default)]
pub struct Record {
    /// The version of foldfuzz that made it.
    pub version: String,
    pub command: Command,
    pub seed: u64,
    /// The search's wall time.
    pub seconds: f64,
    pub verdicts: BTreeMap<Verdict, u64>,
    pub devices: Vec<Device>,
    pub targets: Vec<TargetText>,
    pub environment: BTreeMap<String, String>,
    pub findings: Vec<Finding>,
    pub checkpoint: Checkpoint,
    pub tracking: Tracking,
    pub claim: Claim,
    pub notes: Vec<String>,
    /// Distinct, and in order of target, device, type, operator and limit.
    pub limits: Vec<LimitMet>,
    pub matrices: Matrices,
    /// What the probes tried, a few thousand at most for each device.
    pub trials: Vec<Tried>,
}

pub(super) fn bears_on_runtimes(variable: &str) -> bool {
    let mut names = VARIABLES.split_whitespace();
    names.any(|name| variable == name || name.ends_with('_') && variable.starts_with(name))
}

impl Record {
    pub fn new(command: Command, seed: u64) -> Self {
        let environment = std::env::vars_os().filter_map(|(name, value)| {
            let name = name.into_string().ok().filter(|name| bears_on_runtimes(name))?;
            Some((name, hide_home(&value.to_string_lossy())))
        });
        let started = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            command,
            seed,
            environment: environment.collect(),
            tracking: Tracking { started, ..Tracking::default() },
            ..Self::default()
        }
    }

    /// The cases that were launched and judged.
    pub fn cases(&self) -> u64 {
        self.verdicts.iter().filter(|(verdict, _)| verdict.is_judged()).map(|entry| entry.1).sum()
    }

    /// One of the run's devices, or one that a baseline had.
    pub fn device(&self, id: &str) -> Option<&Device> {
        self.devices.iter().chain(&self.tracking.missing_devices).find(|device| device.id == id)
    }

    pub fn target(&self, name: &str) -> Option<&TargetText> {
        self.targets.iter().chain(&self.tracking.absent_targets).find(|target| target.name == name)
    }

    /// The earlier runs, and then this one.
    pub fn history(&self) -> Vec<Night> {
        let findings = self.findings.iter().map(|f| (f.id.clone(), f.status)).collect();
        let started = self.tracking.started.clone();
        let own = Night { started, seed: self.seed, cases: self.cases(), findings };
        self.tracking.nights.iter().cloned().chain([own]).collect()
    }

    /// The status of a finding that shows in this run.
    pub fn status_of(&self, id: &str) -> Status {
        let known = self.tracking.rechecks.contains_key(id)
            && !self.tracking.unreported.contains(id)
            || self.tracking.accepted.contains_key(id);
        if known { Status::Known } else { Status::New }
    }

    pub fn has_new_finding(&self) -> bool {
        self.findings.iter().any(|finding| finding.status == Status::New)
    }

    /// Whether the run's findings make it fail.
    pub fn fails(&self) -> bool {
        self.findings.iter().any(|finding| self.tracking.fails(finding))
    }

    /// What is wrong with a record that may come from elsewhere. Its ids become names of folders.
    pub fn flaw(&self) -> Option<&'static str> {
        let is_name = |id: &String| Path::new(id).file_name() == Some(id.as_ref());
        if !self.findings.iter().all(|finding| is_name(&finding.id)) {
            return Some("a path is not a finding's id");
        }
        (!self.matrices.is_sound()).then_some("a matrix has a code that its legend lacks")
    }

    /// Keeps a remark for the reports, once.
    pub fn note(&mut self, text: impl Into<String>) {
        let mut text = text.into();
        if let Some((end, _)) = text.char_indices().nth(LONGEST_NOTE) {
            text.replace_range(end.., "…");
        }
        if self.notes.len() <= MAX_NOTES && !self.notes.contains(&text) {
            let is_full = self.notes.len() == MAX_NOTES;
            self.notes.push(if is_full { "further notes were dropped".into() } else { text });
        }
    }

    /// Adds everything of another run except its findings.
    pub fn absorb(&mut self, other: &Self) {
        self.seconds = self.seconds.max(other.seconds);
        for (&verdict, count) in &other.verdicts {
            *self.verdicts.entry(verdict).or_default() += count;
        }
        for device in &other.devices {
            let Device { id, name, driver, .. } = device;
            match self.devices.iter().find(|own| own.id == *id) {
                None => self.devices.push(device.clone()),
                Some(own) if (&own.name, &own.driver) == (name, driver) => {}
                Some(_) => self.note(format!("in a part of this run, {id} was {name}, {driver}")),
            }
        }
        for target in &other.targets {
            if self.targets.iter().all(|own| own.name != target.name) {
                self.targets.push(target.clone());
            }
        }
        other.notes.iter().for_each(|note| self.note(note));
        for met in &other.limits {
            self.meet((&met.target, &met.device, met.element, met.op), &met.limit);
        }
        self.trials.extend_from_slice(&other.trials);
        self.matrices.absorb(&other.matrices);
        self.tracking.absorb(&other.tracking);
        self.claim.absorb(&other.claim);
    }

    /// Counts cases, and enters them in the limits and matrices.
    pub fn add(&mut self, target: &str, device: &str, cases: &[Case], mut outcomes: &[Outcome]) {
        assert_eq!(cases.len(), outcomes.len(), "each case has one outcome");
        let kind = |case: &Case| (case.variant.element, case.variant.op);
        for alike in cases.chunk_by(|a, b| kind(a) == kind(b)) {
            let (theirs, rest) = outcomes.split_at(alike.len());
            outcomes = rest;
            let (element, op) = kind(&alike[0]);
            let key = (target, device, element, op);
            self.matrices.add(self.command, key, alike, theirs);
            for outcome in theirs {
                *self.verdicts.entry(outcome.verdict).or_default() += 1;
                for (output, error) in outcome.trouble.iter().flat_map(|it| &it.worst_errors) {
                    self.claim.see_error(output, *error as f64 / 1000.0);
                }
                outcome.trouble.iter().for_each(|it| self.claim.see_lines(target, &it.lines));
                if let Some(limit) = outcome.limit() {
                    self.meet(key, limit);
                }
            }
        }
    }

    fn meet(&mut self, key: MatrixKey, limit: &Limit) {
        let found = self.limits.binary_search_by(|met| {
            let theirs = (&*met.target, &*met.device, met.element, met.op);
            (theirs, &met.limit.name, met.limit.value).cmp(&(key, &limit.name, limit.value))
        });
        if let Err(at) = found
            && self.limits.len() < MAX_LIMITS
        {
            let (target, device, element, op) = (key.0.into(), key.1.into(), key.2, key.3);
            self.limits.insert(at, LimitMet { target, device, element, op, limit: limit.clone() });
        }
    }

    /// Why this run, were it to find nothing, could not pass; a sentence each.
    pub fn unchecked(&self) -> Vec<String> {
        let Self { tracking, claim, .. } = self;
        // A shard has only a part of the cases, and a finding may end the search at any point.
        let is_whole = self.checkpoint.shard.is_none() && !self.fails();
        let targets =
            claim.covered.iter().filter(|it| is_whole && !tracking.broken.contains_key(it.0));
        let shortfalls = targets.flat_map(|(target, devices)| Claim::shortfalls(target, devices));
        itertools::chain!(claim.obstacles.clone(), tracking.losses(), shortfalls).collect()
    }

    /// What the run did not cover; a sentence each.
    pub fn untried(&self) -> Vec<String> {
        self.claim.untried(self.devices.len() > 1)
    }
}
