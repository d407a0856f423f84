//! `summary.json`, the account of a run that scripts read.

use std::path::Path;

use itertools::Itertools;
use serde_json::{Value, json};

use super::{Record, write_file};
use crate::model::case::StoredCase;
use crate::model::finding::{Finding, Reproduced};

pub fn write_summary(dir: &Path, record: &Record) -> anyhow::Result<()> {
    let probes = record.trials.iter().map(|tried| tried.trial.probe().target()).unique();
    let summary = json!({
        "format": record.format,
        "version": record.version,
        "mode": record.mode,
        "seed": record.seed,
        "finished": record.checkpoint.finished,
        "shard": record.checkpoint.shard,
        "missing_shards": record.watch.missing_shards,
        "unfinished_shards": record.watch.unfinished_shards,
        "missing_devices": record.watch.missing_devices.iter().map(|d| &d.id).collect_vec(),
        "set_aside": record.watch.set_aside,
        "driver_changes": record.watch.driver_changes,
        "cases": record.cases(),
        "seconds": record.seconds,
        "verdicts": record.verdicts,
        "devices": record.devices,
        "targets": record.targets.iter().map(|target| target.name.clone()).chain(probes).collect_vec(),
        "findings": record.findings.iter().map(|f| entry(record, f)).collect_vec(),
        "notes": record.notes,
        "limits": record.limits,
    });
    write_file(&dir.join("summary.json"), format!("{summary:#}\n"))
}

fn entry(record: &Record, finding: &Finding) -> Value {
    let (mut case, outcome) = (StoredCase::from(&finding.case), &finding.outcome);
    if let Some(tried) = &finding.probed {
        (case.op, case.input, case.axes) =
            (tried.trial.op(), String::new(), tried.trial.axes_text());
    }
    let reproduced = match finding.reproduced {
        Reproduced::NotTried => "not-tried",
        Reproduced::Yes => "yes",
        Reproduced::No => "no",
        Reproduced::CouldNotTell(_) => "could-not-tell",
    };
    let [types, ops, devices] = reach(finding);
    json!({
        "id": finding.id,
        "status": finding.status,
        "remarks": record.remarks(finding),
        "accepted": record.watch.accepted.get(&finding.id),
        "verdict": outcome.verdict,
        "title": finding.title(),
        "target": finding.target,
        "device": finding.device,
        "type": case.element,
        "op": case.op,
        "size": case.size,
        "wg": case.wg,
        "input": case.input,
        "axes": case.axes,
        "passes_when": finding.passes_when,
        "types": types,
        "ops": ops,
        "devices": devices,
        "expected": outcome.expected.as_ref().map(ToString::to_string),
        "actual": outcome.actual.as_ref().map(ToString::to_string),
        "error": outcome.error(),
        "detail": outcome.detail(),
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
    let variant = &finding.case.variant;
    let op = finding.probed.as_ref().map_or(variant.op.to_string(), |tried| tried.trial.op());
    let own = [variant.element.to_string(), op, finding.device.clone()];
    let scopes = finding.scopes.iter().map(|scope| [&scope.element, &scope.op, &scope.device]);
    let all = [own.each_ref()].into_iter().chain(scopes).collect_vec();
    [0, 1, 2].map(|axis| all.iter().map(|scope| scope[axis]).unique().cloned().collect())
}
