//! The keys of `job.json`.

use std::path::PathBuf;
use std::time::Duration;

use super::case::{StoredCase, StoredTrial};
use super::form::{Form, Map, enums, structs};
use super::record::StoredTarget;
use crate::generate::Space;
use crate::model::element::Element;
use crate::probe::Choice;
use crate::spec::List;
use crate::store::job::{Invocation, Probes, Replay, Schedule, Settings, StoredJob, Work};
use crate::worker::NamedRuntime;

structs! {
    JobKeys = StoredJob {
        version: String,
        asked = invocation: StoredInvocation,
        work: StoredWork,
        targets: Vec<StoredTarget>,
        settings: StoredSettings,
        course = schedule: StoredSchedule,
        log_all: bool,
        devices: Vec<String>,
        runtimes: Vec<StoredRuntime>,
        baseline: Option<PathBuf>,
    }
    StoredInvocation = Invocation { command: String, named: Vec<String> }
    StoredRuntime = NamedRuntime { name: String, icd: String }
    StoredReplay = Replay { target: usize, case: StoredCase, before: Vec<StoredCase>, has_input: bool }
    StoredSettings = Settings {
        space: StoredSpace,
        seed: u64,
        cases: Option<u64>,
        time: Option<Duration>,
        timeout: Option<Duration>,
        fail_fast: bool,
        shrink: bool,
    }
    StoredSpace = Space {
        sizes: Option<List>,
        wgs: Option<List>,
        #[serde(default)] rows: Option<List>,
        #[serde(default)] inner: Option<List>,
        #[serde(default, skip_serializing_if = "Map::is_empty")] dims: Map<List>,
        types: Vec<StoredElement>,
        ops: Vec<String>,
        axes: String,
        input: Option<String>,
        max_memory: Option<u64>,
        sanitize: bool,
    }
    StoredElement = Element { lanes: u8, scalar: String, padded: bool }
    StoredSchedule = Schedule {
        shard: Option<String>,
        corpus: Vec<StoredReplay>,
        turns = target_order: Map<Vec<usize>>,
        errands = probes: StoredProbes,
    }
    StoredProbes = Probes {
        trials: Vec<StoredTrial>,
        probes = searches: Vec<String>,
        choice: StoredChoice,
        time: Option<Duration>,
    }
    StoredChoice = Choice {
        sizes: Vec<u64>,
        kinds: Vec<String>,
        skips: Vec<String>,
        risk_hangs: bool,
        max_memory: Option<u64>,
    }
}

enums! {
    StoredWork = Work { Search, Sweep, Probe; Replay(Vec<StoredReplay>) }
}
