//! `summary.json`, the account of a run that scripts read.

use itertools::Itertools;
use serde_json::{Value, json};

use super::case::StoredCase;
use super::form::{Form, Map};
use super::record::{StoredDevice, StoredDriverChange, StoredLimitMet};
use super::versioned::FORMAT;
use crate::model::device::Device;
use crate::model::finding::{Finding, Reproduced};
use crate::store::record::Record;

/// What `devices --json` prints.
pub fn devices_json(devices: &[Device]) -> serde_json::Result<String> {
    serde_json::to_string_pretty(&devices.iter().map(StoredDevice::of).collect_vec())
}

pub fn summary_json(record: &Record) -> String {
    let probes = record.trials.iter().map(|tried| tried.trial.probe().target()).unique();
    let summary = json!({
        "format": FORMAT,
        "version": record.version,
        "mode": String::of(&record.command),
        "seed": record.seed,
        "finished": record.checkpoint.finished,
        "shard": Option::<String>::of(&record.checkpoint.shard),
        "missing_shards": record.tracking.missing_shards,
        "unfinished_shards": record.tracking.unfinished_shards,
        "missing_devices": record.tracking.missing_devices.iter().map(|d| &d.id).collect_vec(),
        "broken_targets": record.tracking.broken,
        "commit": record.tracking.commit,
        "set_aside": record.tracking.set_aside,
        "driver_changes": Vec::<StoredDriverChange>::of(&record.tracking.driver_changes),
        "cases": record.cases(),
        "seconds": record.seconds,
        "verdicts": Map::<u64>::of(&record.verdicts),
        "devices": Vec::<StoredDevice>::of(&record.devices),
        "targets": record.targets.iter().map(|target| target.name.clone()).chain(probes).collect_vec(),
        "findings": record.findings.iter().map(|f| entry(record, f)).collect_vec(),
        "unchecked": record.unchecked(),
        "untried": record.untried(),
        "unreached": record.claim.unreached(),
        "worst_error": record.claim.worst_errors,
        "notes": record.notes,
        "limits": Vec::<StoredLimitMet>::of(&record.limits),
    });
    format!("{summary:#}\n")
}

fn entry(record: &Record, finding: &Finding) -> Value {
    let (case, outcome) = (StoredCase::from(&finding.test), &finding.outcome);
    let reproduced = match finding.reproduced {
        Reproduced::NotTried => "not-tried",
        Reproduced::Yes => "yes",
        Reproduced::No => "no",
        Reproduced::CouldNotTell(_) => "could-not-tell",
    };
    let first_seen = record.tracking.first_seen(&finding.id);
    let [types, ops, devices] = reach(finding);
    let [rows, inner, pitch, step] = case.lines();
    let named = finding.test.case().into_iter().flat_map(|case| case.shape.named.iter());
    json!({
        "id": finding.id,
        "status": String::of(&finding.status),
        "regressed": record.tracking.has_regressed(finding),
        "first_seen": first_seen.night,
        "first_commit": first_seen.commit,
        "remarks": record.remarks(finding),
        "accepted": record.tracking.accepted.get(&finding.id),
        "verdict": String::of(&outcome.verdict),
        "title": finding.title(),
        "target": finding.target,
        "device": finding.device,
        "type": case.r#type,
        "op": case.op,
        "size": case.size,
        "wg": case.wg,
        "rows": rows,
        "inner": inner,
        "pitch": pitch,
        "step": step,
        "pitch2": case.pitch2,
        "dims": named.map(|(name, value)| (name.to_owned(), value)).collect::<Map<_>>(),
        "output": outcome.miss().map(|miss| &miss.output),
        "input": case.input,
        "axes": case.axes,
        "blame": String::of(&finding.blame),
        "same_fault_as": record.leader(finding).map(|leader| &leader.id),
        "passes_when": finding.passes_when,
        "types": types,
        "ops": ops,
        "devices": devices,
        "expected": outcome.expected.as_ref().map(ToString::to_string),
        "actual": outcome.actual.as_ref().map(ToString::to_string),
        "error": outcome.error(),
        "detail": outcome.detail(),
        "unconfirmed": finding.unconfirmed,
        "hits": finding.hits,
        "tries": finding.tries,
        "failures": finding.failures,
        "explanation": finding.explanation,
        "reproduced": reproduced,
        "found_after_cases": finding.found_after.0,
        "found_after_seconds": finding.found_after.1,
    })
}

/// The distinct types, operators and devices on which a finding shows, its own first.
pub fn reach(finding: &Finding) -> [Vec<String>; 3] {
    let StoredCase { r#type, op, .. } = (&finding.test).into();
    let own = [r#type, op, finding.device.clone()];
    let scopes = finding.scopes.iter().map(|scope| [&scope.element, &scope.op, &scope.device]);
    let all = [own.each_ref()].into_iter().chain(scopes).collect_vec();
    [0, 1, 2].map(|axis| all.iter().map(|scope| scope[axis]).unique().cloned().collect())
}
