//! The keys of `record.json`.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::case::{StoredCase, StoredTest, StoredTrial};
use super::form::{Form, Map, enums, structs, words};
use crate::model::api::Api;
use crate::model::case::{Memory, Standard};
use crate::model::device::{Address, Device, DeviceKind, Feature, Omission};
use crate::model::finding::{
    Blame, Comparison, Finding, Neighbourhood, Reproduced, Scope, Status, Test,
};
use crate::model::lines::{WrongResult, WrongResults};
use crate::model::outcome::{Answer, Limit, Outcome, Traits, Trouble};
use crate::model::shape::Dim;
use crate::model::source_line::SourceLine;
use crate::model::tensor::Miss;
use crate::model::trial::{Quantity, Series, Tried};
use crate::spec::TargetText;
use crate::store::checkpoint::{Checkpoint, Cursor, Logged};
use crate::store::claim::{Attempts, Claim, Covered};
use crate::store::counts::{Cell, Count, Counts};
use crate::store::job::Command;
use crate::store::matrices::{self, Label, Matrices, Matrix};
use crate::store::record::{LimitMet, Record};
use crate::store::tracking::{DriverChange, FirstSeen, Night, Recheck, Tracking};

words! {
    Command { Run = "run", Sweep = "sweep", Replay = "replay", Probe = "probe" }
    Status { New = "new", Known = "known", Fixed = "fixed" }
    Blame { Undecided = "undecided", Code = "code", Runtime = "runtime" }
    Omission { Int64 = "int64", Infinities = "infinities", Subnormals = "subnormals", Glsl = "glsl", Validation = "validation" }
    Api { OpenCl = "opencl", Cuda = "cuda", Vulkan = "vulkan", Host = "host" }
    DeviceKind { Cpu = "cpu", Gpu = "gpu", Simulator = "simulator" }
    Standard { Cl12 = "CL1.2", Cl20 = "CL2.0", Cl30 = "CL3.0" }
    Memory { Buffer = "buffer", Svm = "svm", Usm = "usm" }
    Quantity { HostMemory = "host-memory", DeviceMemory = "device-memory", Bandwidth = "bandwidth" }
    Feature {
        Fp16 = "fp16",
        Fp64 = "fp64",
        Atomics64 = "atomics64",
        Subgroups = "subgroups",
        RequiredSubgroupSize = "required-subgroup-size",
        Collectives = "collectives",
        NonUniform = "non-uniform",
    }
}

structs! {
    RecordKeys = Record {
        version: String,
        mode = command: String,
        seed: u64,
        seconds: f64,
        verdicts: Map<u64>,
        devices: Vec<StoredDevice>,
        targets: Vec<StoredTarget>,
        environment: Map<String>,
        findings: Vec<StoredFinding>,
        #[serde(default)] checkpoint: StoredCheckpoint,
        #[serde(default)] watch = tracking: StoredTracking,
        #[serde(default)] claim: StoredClaim,
        notes: Vec<String>,
        limits: Vec<StoredLimitMet>,
        matrices: StoredMatrices,
        #[serde(default)] trials: Vec<StoredTried>,
    }
    StoredDevice = Device {
        id: String,
        name: String,
        language = api: String,
        kind: String,
        platform: String,
        driver: String,
        compute_units: u64,
        max_wg: u64,
        max_block: [u64; 3],
        max_grid: [u64; 3],
        local_memory: u64,
        global_memory: u64,
        max_allocation: u64,
        features: Vec<String>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")] omits: Vec<String>,
        standards: Vec<String>,
        memories: Vec<String>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")] subgroups: Vec<u64>,
        specialises: bool,
        address: StoredAddress,
    }
    StoredAddress = Address { icd: Option<String>, platform: usize, ordinal: usize }
    StoredTarget = TargetText { name: String, origin: String, toml: String, source: String,
        #[serde(default, skip_serializing_if = "String::is_empty")] reference: String,
    }

    FindingKeys = Finding {
        id: String,
        status: String,
        target: String,
        device: String,
        case = test: StoredTest,
        before: Vec<StoredCase>,
        outcome: StoredOutcome,
        sanitizer: Option<String>,
        hits: u32,
        tries: u32,
        #[serde(default)] unconfirmed: bool,
        #[serde(default)] cut_short: bool,
        found_after: (u64, f64),
        failures: u64,
        scopes: Vec<StoredScope>,
        passes_when: Option<String>,
        explanation: Vec<String>,
        nearest_pass: Option<StoredCase>,
        comparisons: Vec<StoredComparison>,
        #[serde(default = "undecided")] blame: String,
        neighbourhood: StoredNeighbourhood,
        reproduced: StoredReproduced,
        #[serde(skip)] series: (),
    }
    StoredScope = Scope { device: String, r#type = element: String, op: String, needs: u8 }
    StoredComparison = Comparison { setting: String, #[serde(default)] device: Option<String>, verdict: String }
    StoredNeighbourhood = Neighbourhood { sizes: Vec<u64>, wgs: Vec<u64>, rows: Vec<Vec<String>> }
    StoredOutcome = Outcome {
        verdict: String,
        expected: Option<StoredAnswer>,
        actual: Option<StoredAnswer>,
        hits: u32,
        traits: u8,
        trouble: Option<Box<StoredTrouble>>,
    }
    StoredAnswer = Answer { scalar: String, lanes: smallvec::SmallVec<[u64; 2]> }
    StoredTrouble = Trouble {
        error: String,
        detail: String,
        limit: Option<StoredLimit>,
        reporter: Option<String>,
        #[serde(skip)] reason: (),
        #[serde(default, skip_serializing_if = "Option::is_none")] wrong: Option<StoredWrongResults>,
        #[serde(default, skip_serializing_if = "Option::is_none")] miss: Option<StoredMiss>,
        #[serde(skip)] worst_errors: (),
        #[serde(skip)] lines: (),
        #[serde(skip)] trace: (),
    }
    StoredMiss = Miss {
        output: String,
        of: String,
        paths: Vec<(String, String)>,
        index: Vec<u64>,
        expected: u64,
        actual: u64,
        allowed: u64,
        counts: (u64, u64),
        outputs: Vec<String>,
        #[serde(skip)] is_hasty: bool,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")] is_within: bool,
    }
    StoredWrongResults = WrongResults {
        count: u64,
        of: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")] further: Option<usize>,
        first: Vec<StoredWrongResult> }
    StoredWrongResult = WrongResult { line: u64, at: Option<u64>, expected: u64, actual: u64, unwritten: bool }
    StoredLimit = Limit { name: String, value: u64, kernel_wg: bool }
    StoredLimitMet = LimitMet {
        target: String,
        device: String,
        r#type = element: String,
        op: String,
        #[serde(flatten)] limit: StoredLimit,
    }
    StoredTried = Tried {
        device: String,
        trial: StoredTrial,
        outcome: StoredOutcome,
        series: Vec<StoredSeries>,
    }
    StoredSeries = Series { quantity: String, points: Vec<(u64, u64)> }

    #[derive(Default)]
    #[serde(default)]
    StoredCheckpoint = Checkpoint {
        finished: bool,
        shard: Option<String>,
        cursors: Map<StoredCursor>,
        errands = probe_steps: BTreeSet<u64>,
        logged: StoredLogged,
        failures: Map<u64>,
    }
    StoredCursor = Cursor { round: u64, judged: u64, seconds: f64, done: bool }
    #[derive(Default)]
    StoredLogged = Logged { bytes: u64, rows: Map<Map<Map<u32>>> }

    #[derive(Default)]
    #[serde(default)]
    StoredTracking = Tracking {
        campaign: Option<String>,
        commit: Option<String>,
        strict: bool,
        untold = unreported: BTreeSet<String>,
        first_seen: Map<StoredFirstSeen>,
        broken: Map<String>,
        started: String,
        rechecks: Map<StoredRecheck>,
        accepted: Map<String>,
        missing_devices: Vec<StoredDevice>,
        absent_targets: Vec<StoredTarget>,
        driver_changes: Vec<StoredDriverChange>,
        set_aside: Map<String>,
        missing_shards: Vec<u64>,
        unfinished_shards: Vec<u64>,
        nights: Vec<StoredNight>,
        titles: Map<String>,
        #[serde(skip_serializing_if = "Map::is_empty")] paths: Map<Vec<StoredCase>>,
    }
    StoredFirstSeen = FirstSeen { night: String, commit: Option<String> }
    StoredDriverChange = DriverChange { device: String, from: String, to: String }
    StoredNight = Night { started: String, seed: u64, cases: u64, findings: Map<String> }

    #[derive(Default)]
    StoredClaim = Claim {
        covered: Map<Map<StoredCovered>>,
        obstacles: Vec<String>,
        #[serde(default, skip_serializing_if = "Map::is_empty")] worst_errors: Map<f64>,
        #[serde(default, skip_serializing_if = "Map::is_empty")] lines: Map<Vec<StoredSourceLine>>,
    }
    StoredSourceLine = SourceLine { file: String, number: u64, text: String, is_reached: bool }
    StoredCovered = Covered { attempts: Vec<StoredAttempts>, largest: Map<u64> }
    StoredAttempts = Attempts {
        kind: String,
        part_of: Option<String>,
        owed: bool,
        needed: u64,
        judged: u64,
        declined: u64,
        why: Option<String>,
    }

    StoredMatrices = Matrices { legend: Vec<StoredLabel>, all: Vec<StoredMatrix> }
    StoredLabel = Label { verdict: String, error: String }
    StoredMatrix = Matrix {
        target: String,
        device: String,
        r#type = element: String,
        op: String,
        #[serde(default = "size_by_wg")] sides: [String; 2],
        cases: u64,
        grouped: bool,
        cells: Runs<u8>,
        inputs: Vec<(Cell, (String, String))>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")] shapes: Vec<(Cell, String)>,
        #[serde(skip)] chosen: (),
        #[serde(default)] counts: StoredCounts,
    }
    #[derive(Default)]
    StoredCounts = Counts { cells: Runs<[u64; 3]>, ids: Vec<String> }
}

enums! {
    #[serde(rename_all = "kebab-case")]
    StoredReproduced = Reproduced { NotTried, Yes, No; CouldNotTell(String) }
    #[serde(rename_all = "kebab-case")]
    StoredRecheck = Recheck { Pending, Failed, Passed, MissingDevice, RuledOut; Unsettled(String) }
}

/// A probe's finding is read from `probed`, as the first release put a placeholder in `case`.
#[derive(Serialize, Deserialize)]
pub struct StoredFinding {
    #[serde(flatten)]
    keys: FindingKeys,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    probed: Option<StoredTried>,
}

impl Form<Finding> for StoredFinding {
    fn of(finding: &Finding) -> Self {
        Self { keys: Form::of(finding), probed: Form::of(&finding.tried()) }
    }

    fn live(self) -> Result<Finding, String> {
        let mut finding = self.keys.live()?;
        // The first two releases name a comparison's device only in its setting.
        for Comparison { setting, device, .. } in &mut finding.comparisons {
            *device = device.take().or(setting.strip_prefix("on ").map(Into::into));
        }
        let Some(Tried { trial, series, .. }) = self.probed.live()? else { return Ok(finding) };
        Ok(Finding { test: Test::Probe(trial), series, ..finding })
    }
}

fn undecided() -> String {
    Form::of(&Blame::Undecided)
}

fn size_by_wg() -> [String; 2] {
    Form::of(&matrices::SIZE_BY_WG)
}

impl Form<[Dim; 2]> for [String; 2] {
    fn of(sides: &[Dim; 2]) -> Self {
        sides.each_ref().map(String::of)
    }

    fn live(self) -> Result<[Dim; 2], String> {
        let [down, across] = self;
        Ok([down.live()?, across.live()?])
    }
}

impl Form<Traits> for u8 {
    fn of(traits: &Traits) -> Self {
        traits.bits()
    }

    fn live(self) -> Result<Traits, String> {
        Ok(Traits::from_bits_retain(self))
    }
}

impl<T: Clone> Form<BTreeMap<Cell, T>> for Vec<(Cell, T)> {
    fn of(map: &BTreeMap<Cell, T>) -> Self {
        map.clone().into_iter().collect()
    }

    fn live(self) -> Result<BTreeMap<Cell, T>, String> {
        Ok(self.into_iter().collect())
    }
}

/// A matrix's cells, small whether the grid is full or nearly empty.
#[derive(Default, Serialize, Deserialize)]
pub struct Runs<F> {
    sizes: Vec<u64>,
    wgs: Vec<u64>,
    /// Row by row, a count of cells and what they hold; zeros for those that are empty.
    runs: Vec<(u64, F)>,
}

impl Form<Count> for [u64; 3] {
    fn of(count: &Count) -> Self {
        [count.cases, count.failures, count.findings]
    }

    fn live(self) -> Result<Count, String> {
        let [cases, failures, findings] = self;
        Ok(Count { cases, failures, findings })
    }
}

impl<L: Copy, F: Form<L> + Default + PartialEq> Form<BTreeMap<Cell, L>> for Runs<F> {
    fn of(cells: &BTreeMap<Cell, L>) -> Self {
        let (sizes, wgs) = matrices::axes(cells.keys());
        let (mut runs, mut next) = (Vec::new(), 0);
        for (&cell, code) in cells {
            let code = F::of(code);
            let at = matrices::position(&sizes, &wgs, cell);
            if at > next {
                runs.push((at - next, F::default()));
            }
            match runs.last_mut() {
                Some((count, last)) if *last == code => *count += 1,
                _ => runs.push((1, code)),
            }
            next = at + 1;
        }
        Self { sizes, wgs, runs }
    }

    fn live(self) -> Result<BTreeMap<Cell, L>, String> {
        let Self { sizes, wgs, runs } = self;
        let width = wgs.len() as u64;
        let (mut cells, mut start) = (BTreeMap::new(), 0u64);
        for (count, code) in runs {
            let end = start.saturating_add(count);
            if end > sizes.len() as u64 * width {
                return Err("a matrix has more cells than its rows and columns hold".into());
            }
            if code != F::default() {
                let code = code.live()?;
                let cell = |at: u64| (sizes[(at / width) as usize], wgs[(at % width) as usize]);
                cells.extend((start..end).map(|at| (cell(at), code)));
            }
            start = end;
        }
        Ok(cells)
    }
}
