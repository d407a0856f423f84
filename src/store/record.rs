//! Everything that is known about one run, in bounded space.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_with::{DisplayFromStr, serde_as};
use strum::Display;

use super::{Checkpoint, FORMAT, Matrices, Watch, hide_home};
use crate::model::case::Case;
use crate::model::device::Device;
use crate::model::element::Element;
use crate::model::finding::Finding;
use crate::model::operator::Operator;
use crate::model::outcome::{Limit, Outcome, Verdict};
use crate::model::trial::Tried;
use crate::spec::TargetText;

const MAX_NOTES: usize = 100;
const LONGEST_NOTE: usize = 4000;
const MAX_LIMITS: usize = 1000;

/// The variables that bear on a runtime; one that ends in `_` is a prefix. Reports get published,
/// so no other variable is stored.
const VARIABLES: [&str; 15] = [
    "CL_CONFIG_",
    "CUDA_DEVICE_ORDER",
    "CUDA_FORCE_PTX_JIT",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_MODULE_LOADING",
    "CUDA_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "LP_NATIVE_VECTOR_WIDTH",
    "LP_NUM_THREADS",
    "OCLGRIND_",
    "OCL_ICD_",
    "ONEAPI_DEVICE_SELECTOR",
    "POCL_",
    "RUSTICL_",
    "SYCL_DEVICE_FILTER",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Serialize, Deserialize)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Run,
    Sweep,
    Replay,
    Probe,
}

/// A limit that some case ran into.
#[serde_as]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LimitMet {
    pub target: String,
    pub device: String,
    #[serde(rename = "type")]
    #[serde_as(as = "DisplayFromStr")]
    pub element: Element,
    pub op: Operator,
    #[serde(flatten)]
    pub limit: Limit,
}

/// The contents of `record.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    /// The version of foldfuzz that made it.
    pub version: String,
    pub mode: Mode,
    pub seed: u64,
    /// The search's wall time.
    pub seconds: f64,
    pub verdicts: BTreeMap<Verdict, u64>,
    pub devices: Vec<Device>,
    pub targets: Vec<TargetText>,
    pub environment: BTreeMap<String, String>,
    pub findings: Vec<Finding>,
    #[serde(default)]
    pub checkpoint: Checkpoint,
    #[serde(default)]
    pub watch: Watch,
    pub notes: Vec<String>,
    /// Distinct, and in order of target, device, type, operator and limit.
    pub limits: Vec<LimitMet>,
    pub matrices: Matrices,
    /// What the probes tried, a few thousand at most for each device.
    #[serde(default)]
    pub trials: Vec<Tried>,
}

pub(super) fn bears_on_runtimes(variable: &str) -> bool {
    VARIABLES
        .iter()
        .any(|&name| variable == name || name.ends_with('_') && variable.starts_with(name))
}

impl Record {
    pub fn new(mode: Mode, seed: u64) -> Self {
        let environment = std::env::vars_os().filter_map(|(name, value)| {
            let name = name.into_string().ok().filter(|name| bears_on_runtimes(name))?;
            Some((name, hide_home(&value.to_string_lossy())))
        });
        let started = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        Self {
            format: FORMAT,
            version: env!("CARGO_PKG_VERSION").into(),
            mode,
            seed,
            seconds: 0.0,
            verdicts: BTreeMap::new(),
            devices: Vec::new(),
            targets: Vec::new(),
            environment: environment.collect(),
            findings: Vec::new(),
            checkpoint: Checkpoint::default(),
            watch: Watch { started, ..Watch::default() },
            notes: Vec::new(),
            limits: Vec::new(),
            matrices: Matrices::default(),
            trials: Vec::new(),
        }
    }

    /// The cases that were launched and judged.
    pub fn cases(&self) -> u64 {
        self.verdicts.iter().filter(|(verdict, _)| verdict.is_judged()).map(|entry| entry.1).sum()
    }

    /// One of the run's devices, or one that a baseline had.
    pub fn device(&self, id: &str) -> Option<&Device> {
        self.devices.iter().chain(&self.watch.missing_devices).find(|device| device.id == id)
    }

    pub fn target(&self, name: &str) -> Option<&TargetText> {
        self.targets.iter().chain(&self.watch.absent_targets).find(|target| target.name == name)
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

    /// Takes in everything of another run but its findings.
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
        self.watch.absorb(&other.watch);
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
            self.matrices.add(self.mode, key, alike, theirs);
            for outcome in theirs {
                *self.verdicts.entry(outcome.verdict).or_default() += 1;
                if let Some(limit) = outcome.limit() {
                    self.meet(key, limit);
                }
            }
        }
    }

    pub fn add_trial(&mut self, tried: Tried) {
        *self.verdicts.entry(tried.outcome.verdict).or_default() += 1;
        self.trials.push(tried);
    }

    fn meet(&mut self, key: (&str, &str, Element, Operator), limit: &Limit) {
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
}
