//! Finds an endless loop by counting steps.

use super::report;
use crate::model::outcome::{Outcome, Reason, Verdict};

/// A launch may take this many steps of a warp, and as many more for each byte of its buffers, in
/// which no thread ends and no cell of global memory is written for the first time.
const IDLE_STEPS: [u64; 2] = [1 << 22, 64];
/// A case is given up after this many steps, which take about ten seconds.
const MAX_STEPS: u64 = 1 << 28;
/// The watchdog gets a sign of life this often.
const SIGN_STEPS: u64 = 1 << 20;

pub struct Counter<'a> {
    pub steps: u64,
    progressed: u64,
    patience: u64,
    next_look: u64,
    is_alive: &'a (dyn Fn() + Sync),
}

impl<'a> Counter<'a> {
    pub fn new(bytes: u64, is_alive: &'a (dyn Fn() + Sync)) -> Self {
        let patience = IDLE_STEPS[0] + IDLE_STEPS[1] * bytes;
        Self { steps: 0, progressed: 0, patience, next_look: SIGN_STEPS, is_alive }
    }

    pub fn progress(&mut self) {
        self.progressed = self.steps;
    }

    /// Is called at each jump back and each end of a warp. `place` says who is where.
    #[inline]
    pub fn check(&mut self, place: impl FnOnce() -> String) -> Result<(), Outcome> {
        if self.steps < self.next_look {
            return Ok(());
        }
        self.next_look += SIGN_STEPS;
        (self.is_alive)();
        if self.steps - self.progressed > self.patience {
            let detail = format!(
                "{}, and nothing has ended or been written for {} steps",
                place(),
                self.patience
            );
            Err(report(Verdict::Hang, "endless loop", detail))
        } else if self.steps > MAX_STEPS {
            Err(Outcome::because(Verdict::Inconclusive, "the case is too large for the simulator")
                .with_reason(Reason::SlowKernel))
        } else {
            Ok(())
        }
    }
}
