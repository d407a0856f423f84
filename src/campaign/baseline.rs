//! What a run inherits from an earlier one: findings, history, a seed and an order of targets.

use std::collections::BTreeMap;

use itertools::Itertools;
use rand::RngExt;

use crate::generate::seeded;
use crate::model::device::Device;
use crate::model::finding::{Finding, Status};
use crate::run::Job;
use crate::store::{DriverChange, Recheck, Record};

const MAX_NIGHTS: usize = 366;

fn version(device: &Device) -> String {
    format!("{} ({})", device.driver, device.name)
}

/// Copies a baseline's history and open findings. They count as known until they are run again.
pub fn inherit(record: &mut Record, baseline: &Record) {
    let open = baseline.findings.iter().filter(|finding| {
        finding.status != Status::Fixed
            && baseline.tracking.rechecks.get(&finding.id) != Some(&Recheck::RuledOut)
    });
    for finding in open.clone() {
        // The count starts again at one, for the finding's own case.
        record.findings.push(Finding { status: Status::Known, failures: 1, ..finding.clone() });
        record.checkpoint.failures.insert(finding.id.clone(), 1);
        let recheck = match record.devices.iter().any(|device| device.id == finding.device) {
            true => Recheck::Pending,
            false => Recheck::MissingDevice,
        };
        record.tracking.rechecks.insert(finding.id.clone(), recheck);
        if record.target(&finding.target).is_none() {
            record.tracking.absent_targets.extend(baseline.target(&finding.target).cloned());
        }
    }
    let awaited = open.filter_map(|finding| baseline.device(&finding.device));
    for old in baseline.devices.iter().chain(awaited).unique_by(|device| &device.id) {
        match record.devices.iter().find(|device| device.id == old.id) {
            None => record.tracking.missing_devices.push(old.clone()),
            Some(new) if version(new) != version(old) => {
                let (from, to) = match new.name == old.name {
                    true => (old.driver.clone(), new.driver.clone()),
                    false => (version(old), version(new)),
                };
                let device = old.id.clone();
                record.tracking.driver_changes.push(DriverChange { device, from, to });
            }
            Some(_) => {}
        }
    }
    let nights = baseline.history();
    record.tracking.nights = nights[nights.len().saturating_sub(MAX_NIGHTS)..].to_vec();
    let titles = baseline.findings.iter().map(|finding| (finding.id.clone(), finding.title()));
    let recalled = |(id, _): &(String, String)| {
        record.tracking.nights.iter().any(|night| night.findings.contains_key(id))
    };
    let ids = baseline
        .tracking
        .first_seen
        .keys()
        .chain(baseline.findings.iter().map(|finding| &finding.id));
    let kept = ids
        .filter(|id| record.tracking.nights.iter().any(|night| night.findings.contains_key(*id)));
    record.tracking.first_seen =
        kept.map(|id| (id.clone(), baseline.tracking.first_seen(id))).collect();
    record.tracking.titles =
        baseline.tracking.titles.clone().into_iter().chain(titles).filter(recalled).collect();
}

/// Follows [`inherit`] for an unfinished baseline: its new findings were never reported, so they
/// stay new.
pub fn keep_unreported(record: &mut Record, baseline: &Record) {
    let unreported = baseline.findings.iter().filter(|finding| finding.status == Status::New);
    record.tracking.unreported = unreported.map(|finding| finding.id.clone()).collect();
    record.tracking.nights.pop();
    for place in 0..record.findings.len() {
        record.findings[place].status = record.status_of(&record.findings[place].id);
    }
}

/// The seed of a search's shards. They cannot communicate, so it comes from their common baseline.
/// The date would not do, since shards may start on either side of midnight.
pub fn shard_seed(baseline: Option<&Record>) -> u64 {
    baseline.map_or(0, |baseline| seeded([baseline.seed]).random::<u32>().into())
}

/// For each device, the order in which targets get a round: every one, the least covered first,
/// then the less covered half again, then the least covered quarter once more.
pub fn target_order(job: &Job, last: &Record) -> BTreeMap<String, Vec<usize>> {
    let coverage = last.coverage();
    let on_device = |device: &Device| {
        let share = |&number: &usize| {
            let name = job.targets[number].name();
            let own = coverage.iter().find(|c| c.target == name && c.device == device.id);
            own.map_or(0.0, |coverage| coverage.share)
        };
        let mut ranked = job.targets_on(device);
        ranked.sort_by(|a, b| share(a).total_cmp(&share(b)));
        let parts = [1, 2, 4].map(|part| &ranked[..ranked.len() / part]);
        (device.id.clone(), parts.concat())
    };
    job.devices.iter().map(on_device).collect()
}
