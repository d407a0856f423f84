//! Oclgrind beside the real devices of a `run`. A runtime for CPUs runs a group's work-items in turn, so a
//! missing barrier may never change its results.

use super::job::Job;
use crate::model::device::Device;
use crate::model::outcome::{Outcome, Verdict};

impl Job {
    /// Whether this device is there only to look for races and stray accesses. A pass does not rest on it.
    pub fn only_watches(&self, device: &Device) -> bool {
        let is_real = |other: &Device| other.api == device.api && !other.is_simulated();
        device.is_simulated()
            && !device.interprets_ptx()
            && !self.settings.space.sanitize
            && self.devices.iter().any(is_real)
    }
}

/// Sets aside any failure that may be Oclgrind's own. It lacks extensions and has miscompiled kernels, and
/// it takes groups that hand over their results by fences and atomics for a race.
pub(super) fn keep_if_certain(outcome: &mut Outcome) {
    let is_certain = matches!(outcome.verdict, Verdict::Race | Verdict::BadAccess)
        && !outcome.detail().contains("data race at global memory");
    if outcome.verdict.is_finding() && !is_certain {
        let why = format!("without --sanitize, Oclgrind's {} does not count", outcome.label());
        *outcome = Outcome::because(Verdict::Unsupported, why);
    }
}
