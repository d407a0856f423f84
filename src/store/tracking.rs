//! What a run knows of the runs before it, and what it could not look at.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::model::device::Device;
use crate::model::finding::{Finding, Status};
use crate::spec::TargetText;

/// What became of a baseline's finding when its case was to run again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Recheck {
    Pending,
    Failed,
    Passed,
    MissingDevice,
    /// The target's `require` now leaves its case out, so later runs forget it.
    RuledOut,
    /// It gave no answer, for this reason.
    Unsettled(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DriverChange {
    pub device: String,
    pub from: String,
    pub to: String,
}

/// One run in a chain of baselines.
#[derive(Clone, Debug, PartialEq)]
pub struct Night {
    pub started: String,
    pub seed: u64,
    pub cases: u64,
    pub findings: BTreeMap<String, Status>,
}

#[derive(Clone, Debug, Default)]
pub struct Tracking {
    /// When the run began, in UTC.
    pub started: String,
    /// For each of the baseline's findings, by id.
    pub rechecks: BTreeMap<String, Recheck>,
    /// The user's reasons for living with findings, by id.
    pub accepted: BTreeMap<String, String>,
    /// The baseline's devices that this run lacks.
    pub missing_devices: Vec<Device>,
    /// The targets of the baseline's findings that this run lacks.
    pub absent_targets: Vec<TargetText>,
    pub driver_changes: Vec<DriverChange>,
    /// The devices that were given up, each with the reason.
    pub set_aside: BTreeMap<String, String>,
    /// Of a merged folder, the shards that were not there, and those that had not come to their end.
    pub missing_shards: Vec<u64>,
    pub unfinished_shards: Vec<u64>,
    /// The earlier runs, the oldest first.
    pub nights: Vec<Night>,
    /// The title of each finding in `nights`.
    pub titles: BTreeMap<String, String>,
}

impl Tracking {
    /// Takes in what another part of the same night saw, but for its rechecks.
    pub(super) fn absorb(&mut self, other: &Self) {
        fn unite<T: Clone + PartialEq>(own: &mut Vec<T>, theirs: &[T]) {
            own.extend(theirs.iter().filter(|item| !own.contains(item)).cloned().collect_vec());
        }
        self.accepted.extend(other.accepted.clone());
        self.set_aside.extend(other.set_aside.clone());
        unite(&mut self.missing_devices, &other.missing_devices);
        unite(&mut self.absent_targets, &other.absent_targets);
        unite(&mut self.driver_changes, &other.driver_changes);
        unite(&mut self.missing_shards, &other.missing_shards);
        unite(&mut self.unfinished_shards, &other.unfinished_shards);
    }

    /// Why a finding has its status, and what has changed on its device, a phrase each.
    pub fn remarks(&self, finding: &Finding) -> Vec<String> {
        let Self { rechecks, accepted, driver_changes, .. } = self;
        let device = &finding.device;
        let recheck = rechecks.get(&finding.id).map(|recheck| match recheck {
            Recheck::Pending => "its case has not run again".into(),
            Recheck::Failed => format!("it still fails on {device}"),
            Recheck::Passed if finding.status == Status::Fixed => {
                format!("its case ran again on {device} and passed")
            }
            Recheck::Passed => "its case passed once, but the fault showed again".into(),
            Recheck::MissingDevice => format!("not checked, as the device {device} is missing"),
            Recheck::RuledOut => "`require` now rules its case out, so later runs forget it".into(),
            Recheck::Unsettled(reason) => format!("not settled, as {reason}"),
        });
        let accepted = accepted.get(&finding.id).map(|reason| format!("accepted: {reason}"));
        let changes = driver_changes.iter().filter(|change| change.device == *device);
        let changes = changes.map(|c| format!("the driver changed from {} to {}", c.from, c.to));
        recheck.into_iter().chain(accepted).chain(changes).collect()
    }

    /// What a reader must know before trusting a quiet report, a line each.
    pub fn alerts(&self) -> Vec<String> {
        let shards = [("missing", &self.missing_shards), ("unfinished", &self.unfinished_shards)];
        let shards = shards.into_iter().filter(|(_, numbers)| !numbers.is_empty());
        let shards =
            shards.map(|(how, numbers)| format!("{how} shards: {}", numbers.iter().join(", ")));
        let missing = self.missing_devices.iter();
        let missing = missing.map(|d| format!("the device {} ({}) is missing", d.id, d.name));
        let aside = self.set_aside.iter().map(|(id, why)| format!("{id} was set aside: {why}"));
        let changes = self.driver_changes.iter().map(|DriverChange { device, from, to }| {
            format!("the driver of {device} changed from {from} to {to}")
        });
        shards.chain(missing).chain(aside).chain(changes).collect()
    }
}
