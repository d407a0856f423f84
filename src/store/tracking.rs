//! What a run knows of the runs before it, and what it could not look at.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use crate::model::case::Case;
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
    /// Running it showed neither a pass nor a failure, for this reason.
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

/// When a finding was first seen: the start of that run, and the commit that it ran on, if known.
#[derive(Clone, Debug, PartialEq)]
pub struct FirstSeen {
    pub night: String,
    pub commit: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Tracking {
    /// The file of the campaign that this is a night of.
    pub campaign: Option<String>,
    /// The commit of the repository that holds the campaign or the first target.
    pub commit: Option<String>,
    /// Whether every open finding that is not accepted fails the run.
    pub strict: bool,
    /// The new findings of an unfinished night. They were never reported, so they are still new.
    pub unreported: BTreeSet<String>,
    /// For the findings of earlier runs, by id.
    pub first_seen: BTreeMap<String, FirstSeen>,
    /// The targets that could not be run, each with the error.
    pub broken: BTreeMap<String, String>,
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
    /// By target, a case for each path that its code has been seen to take. The next night starts with them.
    pub paths: BTreeMap<String, Vec<Case>>,
}

/// The most cases that are kept for the paths of one target.
const MAX_PATHS: usize = 256;

impl Tracking {
    /// Only a campaign keeps them. The newest go on where there are too many.
    pub fn keep_paths<'a>(&mut self, target: &str, cases: impl Iterator<Item = &'a Case>) {
        if self.campaign.is_some() {
            let kept = self.paths.entry(target.into()).or_default();
            let all = std::mem::take(kept).into_iter().chain(cases.cloned()).unique();
            *kept = all.tail(MAX_PATHS).collect();
        }
    }

    /// Adds what another shard of the same night saw, except its rechecks.
    pub(super) fn absorb(&mut self, other: &Self) {
        fn unite<T: Clone + PartialEq>(own: &mut Vec<T>, theirs: &[T]) {
            own.extend(theirs.iter().filter(|item| !own.contains(item)).cloned().collect_vec());
        }
        self.accepted.extend(other.accepted.clone());
        self.unreported.extend(other.unreported.clone());
        self.broken.extend(other.broken.clone());
        self.strict |= other.strict;
        self.set_aside.extend(other.set_aside.clone());
        unite(&mut self.missing_devices, &other.missing_devices);
        unite(&mut self.absent_targets, &other.absent_targets);
        unite(&mut self.driver_changes, &other.driver_changes);
        unite(&mut self.missing_shards, &other.missing_shards);
        unite(&mut self.unfinished_shards, &other.unfinished_shards);
        for (target, cases) in &other.paths {
            let kept = self.paths.entry(target.clone()).or_default();
            unite(kept, cases);
            kept.drain(..kept.len().saturating_sub(MAX_PATHS));
        }
    }

    pub fn first_seen(&self, id: &str) -> FirstSeen {
        // The first release kept only the nights.
        let night = self.nights.iter().find(|night| night.findings.contains_key(id));
        self.first_seen.get(id).cloned().unwrap_or_else(|| match night {
            Some(night) => FirstSeen { night: night.started.clone(), commit: None },
            None => FirstSeen { night: self.started.clone(), commit: self.commit.clone() },
        })
    }

    /// Whether a finding had been fixed, and has come back.
    pub fn has_regressed(&self, finding: &Finding) -> bool {
        let fixed = |night: &Night| night.findings.get(&finding.id) == Some(&Status::Fixed);
        finding.status == Status::New && self.nights.iter().any(fixed)
    }

    /// Whether a finding sets the exit status, and fails its JUnit test.
    pub fn fails(&self, finding: &Finding) -> bool {
        let open = finding.status != Status::Fixed
            && self.rechecks.get(&finding.id) != Some(&Recheck::RuledOut);
        finding.status == Status::New
            || self.strict && open && !self.accepted.contains_key(&finding.id)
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
        let FirstSeen { night, commit } = self.first_seen(&finding.id);
        let commit = commit.map(|commit| format!(", at commit {commit}")).unwrap_or_default();
        let since = (night != self.started).then(|| format!("first seen on {night}{commit}"));
        let regressed = self.has_regressed(finding).then(|| "regressed: it had been fixed".into());
        regressed.into_iter().chain(recheck).chain(since).chain(accepted).chain(changes).collect()
    }

    /// The shards and devices whose share of the work was not done, a line each.
    pub(super) fn losses(&self) -> impl Iterator<Item = String> {
        let shards = [("missing", &self.missing_shards), ("unfinished", &self.unfinished_shards)];
        let shards = shards.into_iter().filter(|(_, numbers)| !numbers.is_empty());
        let shards =
            shards.map(|(how, numbers)| format!("{how} shards: {}", numbers.iter().join(", ")));
        let aside = self.set_aside.iter().map(|(id, why)| format!("{id} was set aside: {why}"));
        shards.chain(aside)
    }

    /// How the devices differ from the baseline's, a line each.
    pub fn alerts(&self) -> Vec<String> {
        let missing = self.missing_devices.iter();
        let missing = missing.map(|d| format!("the device {} ({}) is missing", d.id, d.name));
        let changes = self.driver_changes.iter().map(|DriverChange { device, from, to }| {
            format!("the driver of {device} changed from {from} to {to}")
        });
        missing.chain(changes).collect()
    }
}
