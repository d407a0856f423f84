//! Tells a device that keeps failing from a kernel that does.

use std::collections::BTreeSet;

use crate::model::outcome::{Outcome, Verdict};

/// A device is set aside after this many rounds in a row that had errors and no result.
const BAD_ROUNDS: u32 = 12;

#[derive(Default)]
pub struct Health {
    bad_rounds: u32,
    /// The targets of those rounds.
    targets: BTreeSet<usize>,
    last_error: String,
}

impl Health {
    pub fn observe(&mut self, target: usize, outcomes: &[Outcome]) {
        use Verdict::{ApiError, Crash, Hang, Mismatch, Overrun, Pass, ResourceError, Varies};
        let find = |wanted: &[Verdict]| outcomes.iter().find(|o| wanted.contains(&o.verdict));
        if find(&[Pass, Varies, Mismatch, Overrun]).is_some() {
            *self = Self::default();
        } else if let Some(error) = find(&[Crash, Hang, ApiError, ResourceError]) {
            self.bad_rounds += 1;
            self.targets.insert(target);
            self.last_error = error.label();
        }
    }

    /// Why the device should be set aside, if it should. One broken target says nothing of it.
    pub fn complaint(&self) -> Option<String> {
        (self.bad_rounds >= BAD_ROUNDS && self.targets.len() > 1).then(|| {
            let Self { bad_rounds, last_error, .. } = self;
            format!("{bad_rounds} rounds in a row gave no result, the last with {last_error}")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_errors_on_several_targets_with_no_result_between_set_a_device_aside() {
        let mut health = Health::default();
        (0..BAD_ROUNDS).for_each(|_| health.observe(0, &[Outcome::of(Verdict::Crash)]));
        assert_eq!(health.complaint(), None);
        health.observe(1, &[Outcome::of(Verdict::Hang)]);
        assert!(health.complaint().unwrap().ends_with("the last with hang"));
        health.observe(1, &[Outcome::of(Verdict::Hang), Outcome::of(Verdict::Pass)]);
        assert_eq!(health.complaint(), None);
    }
}
