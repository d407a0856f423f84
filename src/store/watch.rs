//! What a run knows of the runs before it, and what it could not look at.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Record;
use crate::model::device::Device;
use crate::model::finding::{Finding, Status};
use crate::spec::TargetText;

const MAX_NIGHTS: usize = 366;

/// What became of a baseline's finding when its case was to run again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DriverChange {
    pub device: String,
    pub from: String,
    pub to: String,
}

/// One run in a chain of baselines.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Night {
    pub started: String,
    pub seed: u64,
    pub cases: u64,
    pub findings: BTreeMap<String, Status>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Watch {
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

impl Watch {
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
}

fn version(device: &Device) -> String {
    format!("{} ({})", device.driver, device.name)
}

impl Record {
    /// Takes over a baseline's history and open findings, which are known until they are rechecked.
    pub fn inherit(&mut self, baseline: &Record) {
        let open = baseline.findings.iter().filter(|finding| {
            finding.status != Status::Fixed
                && baseline.watch.rechecks.get(&finding.id) != Some(&Recheck::RuledOut)
        });
        for finding in open.clone() {
            // Its one failure is that of its own case.
            self.findings.push(Finding { status: Status::Known, failures: 1, ..finding.clone() });
            self.checkpoint.failures.insert(finding.id.clone(), 1);
            let recheck = match self.devices.iter().any(|device| device.id == finding.device) {
                true => Recheck::Pending,
                false => Recheck::MissingDevice,
            };
            self.watch.rechecks.insert(finding.id.clone(), recheck);
            if self.target(&finding.target).is_none() {
                self.watch.absent_targets.extend(baseline.target(&finding.target).cloned());
            }
        }
        let awaited = open.filter_map(|finding| baseline.device(&finding.device));
        for old in baseline.devices.iter().chain(awaited).unique_by(|device| &device.id) {
            match self.devices.iter().find(|device| device.id == old.id) {
                None => self.watch.missing_devices.push(old.clone()),
                Some(new) if version(new) != version(old) => {
                    let (from, to) = match new.name == old.name {
                        true => (old.driver.clone(), new.driver.clone()),
                        false => (version(old), version(new)),
                    };
                    self.watch.driver_changes.push(DriverChange {
                        device: old.id.clone(),
                        from,
                        to,
                    });
                }
                Some(_) => {}
            }
        }
        let nights = baseline.history();
        self.watch.nights = nights[nights.len().saturating_sub(MAX_NIGHTS)..].to_vec();
        let titles = baseline.findings.iter().map(|finding| (finding.id.clone(), finding.title()));
        let recalled = |(id, _): &(String, String)| {
            self.watch.nights.iter().any(|night| night.findings.contains_key(id))
        };
        self.watch.titles =
            baseline.watch.titles.clone().into_iter().chain(titles).filter(recalled).collect();
    }

    /// The earlier runs, and then this one.
    pub fn history(&self) -> Vec<Night> {
        let findings = self.findings.iter().map(|f| (f.id.clone(), f.status)).collect();
        let started = self.watch.started.clone();
        let own = Night { started, seed: self.seed, cases: self.cases(), findings };
        self.watch.nights.iter().cloned().chain([own]).collect()
    }

    /// The status of a finding that shows in this run.
    pub fn status_of(&self, id: &str) -> Status {
        let known = self.watch.rechecks.contains_key(id) || self.watch.accepted.contains_key(id);
        if known { Status::Known } else { Status::New }
    }

    pub fn has_new_finding(&self) -> bool {
        self.findings.iter().any(|finding| finding.status == Status::New)
    }

    /// Why a finding has its status, and what has changed on its device, a phrase each.
    pub fn remarks(&self, finding: &Finding) -> Vec<String> {
        let Watch { rechecks, accepted, driver_changes, .. } = &self.watch;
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
        let watch = &self.watch;
        let shards = [("missing", &watch.missing_shards), ("unfinished", &watch.unfinished_shards)];
        let shards = shards.into_iter().filter(|(_, numbers)| !numbers.is_empty());
        let shards =
            shards.map(|(how, numbers)| format!("{how} shards: {}", numbers.iter().join(", ")));
        let missing = watch.missing_devices.iter();
        let missing = missing.map(|d| format!("the device {} ({}) is missing", d.id, d.name));
        let aside = watch.set_aside.iter().map(|(id, why)| format!("{id} was set aside: {why}"));
        let changes = watch.driver_changes.iter().map(|DriverChange { device, from, to }| {
            format!("the driver of {device} changed from {from} to {to}")
        });
        shards.chain(missing).chain(aside).chain(changes).collect()
    }
}
