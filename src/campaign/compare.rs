//! Tells, from two output folders alone, which findings are new, known or fixed.

use std::path::Path;

use anyhow::Result;

use super::baseline::inherit;
use crate::model::finding::{Finding, Status};
use crate::run::fit;
use crate::spec::Target;
use crate::store::{self, Recheck, Record};
use crate::triage::cause::Cause;

/// Whether `known`, a finding in `record`, explains the smallest case of `other`.
pub(super) fn same_fault(record: &Record, known: &Finding, other: &Finding) -> bool {
    let explains = || {
        let target = Target::new(record.target(&known.target)?.clone()).ok()?;
        let (device, mut case) = (record.device(&other.device)?, other.test.case()?.clone());
        fit(&target, &mut case, &mut []).ok()?;
        let cause = Cause::stored(known.clone(), &target, None)?;
        Some(cause.explains(&target, device, &case, &other.outcome))
    };
    known.id == other.id || known.target == other.target && explains() == Some(true)
}

/// The record of the run in `dir` as it would be had `old` been its baseline.
pub fn compare(old: &Record, dir: &Path) -> Result<Record> {
    let mut record = store::load(dir)?;
    let findings = std::mem::take(&mut record.findings);
    let own = std::mem::take(&mut record.tracking.rechecks);
    record.tracking.missing_devices.clear();
    record.tracking.driver_changes.clear();
    inherit(&mut record, old);
    let mut earlier = std::mem::take(&mut record.findings);
    let mut met = Vec::new();
    for mut finding in findings {
        let by_id = earlier.iter().find(|known| known.id == finding.id);
        let known = by_id.or_else(|| earlier.iter().find(|k| same_fault(old, k, &finding)));
        match (known, finding.status) {
            (None, Status::Fixed) => continue,
            (Some(known), Status::Fixed) if known.id != finding.id => continue,
            (None, _) => finding.status = record.status_of(&finding.id),
            (Some(known), status) => {
                met.push(known.id.clone());
                record.tracking.rechecks.remove(&known.id);
                let recheck = own.get(&finding.id).cloned().unwrap_or(Recheck::Failed);
                record.tracking.rechecks.insert(finding.id.clone(), recheck);
                finding.status = if status == Status::New { Status::Known } else { status };
            }
        }
        record.findings.push(finding);
    }
    earlier.retain(|finding| !met.contains(&finding.id));
    let passed = store::passes(dir, &earlier)?;
    for (mut finding, passed) in earlier.into_iter().zip(passed) {
        // One pass does not show that a fault is gone if it is intermittent, or needs earlier cases
        // or a sanitizer.
        let simple =
            !finding.is_intermittent() && finding.before.is_empty() && finding.sanitizer.is_none();
        if passed && simple {
            finding.status = Status::Fixed;
            record.tracking.rechecks.insert(finding.id.clone(), Recheck::Passed);
        }
        record.findings.push(finding);
    }
    Ok(record)
}
