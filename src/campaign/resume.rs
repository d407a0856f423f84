//! Prepares the record of an unfinished run, so that the run can continue.

use std::fs;
use std::path::Path;

use crate::model::device::Device;
use crate::model::finding::{Reproduced, Status};
use crate::spec::{self, TargetText};
use crate::store::{Record, finding_folder};

/// Whether a run was of this version of foldfuzz, and of its targets as they are now.
pub fn is_current(record: &Record) -> bool {
    record.version == env!("CARGO_PKG_VERSION") && !record.targets.iter().any(has_changed)
}

pub fn has_changed(text: &TargetText) -> bool {
    // A library's stored target file has its handshake added.
    spec::load(&text.origin).is_ok_and(|now| {
        now.text.source != text.source || now.text.toml != text.toml && !now.is_library()
    })
}

/// The record's devices that are among those `found`. The stored limits are kept, since the cases
/// depend on them.
pub fn devices(record: &mut Record, found: &[Device]) -> Vec<Device> {
    let mut devices = Vec::new();
    record.tracking.set_aside.clear();
    for old in record.devices.clone() {
        match found.iter().find(|new| new.id == old.id) {
            Some(new) => {
                if (&new.name, &new.driver) != (&old.name, &old.driver) {
                    let Device { id, name, driver, .. } = new;
                    record.note(format!("when the run was resumed, {id} was {name}, {driver}"));
                }
                devices.push(Device { address: new.address.clone(), ..old });
            }
            None => {
                record.tracking.set_aside.insert(old.id, "it was missing on --resume".into());
            }
        }
    }
    devices
}

/// Removes what unfinished rounds had added to the findings, since those rounds will run again.
pub fn rewind(dir: &Path, record: &mut Record) {
    let Record { findings, checkpoint, tracking, .. } = record;
    findings.retain_mut(|finding| {
        finding.failures = checkpoint.failures.get(&finding.id).copied().unwrap_or(0);
        // If a signal stopped the shrinking, the smallest case is not known, and so neither is the
        // id.
        let cut_short = finding.failures == 0
            && finding.reproduced == Reproduced::NotTried
            && finding.status != Status::Fixed
            && !tracking.rechecks.contains_key(&finding.id);
        if cut_short {
            let _ = fs::remove_dir_all(finding_folder(dir, &finding.id));
        }
        !cut_short
    });
}
