//! Runs cases, and skips those that would most likely crash, hang or take too long.

use std::time::Duration;

use itertools::Itertools;

use super::{DeviceLoop, TargetState};
use crate::model::case::Case;
use crate::model::outcome::{Outcome, Reason, Verdict};
use crate::store::Work;
use crate::worker::{self, Halt, Watchdog};

impl TargetState {
    /// The least time that a case is given before it is called a hang.
    fn patience(&self, avoids_hangs: bool) -> Duration {
        match (avoids_hangs, self.hangs) {
            (_, true) => Watchdog::SHORT,
            (true, false) => Watchdog::UNCONFIRMED,
            (false, false) => Watchdog::BASE,
        }
    }
}

impl DeviceLoop<'_> {
    /// Fills in outcomes.
    pub(super) fn run(
        &mut self,
        target: usize,
        cases: &[Case],
        outcomes: &mut [Option<Outcome>],
    ) -> Result<(), Halt> {
        let (searching, sweeping) = (self.drawn, self.shared.job.work == Work::Sweep);
        let avoids_hangs = self.shared.job.avoids_hangs(self.device);
        let state = self.states.entry(target).or_default();
        if worker::is_shared_out(&self.shared.job.targets[target], self.device)
            && !(avoids_hangs && state.hangs)
        {
            self.runner.watchdog.base = state.patience(avoids_hangs);
            return self.compilers.run(self.shared.job, &mut self.runner, target, cases, outcomes);
        }
        let skipped = |why| Some(Outcome::because(Verdict::Excluded, format!("skipped: {why}")));
        let mut deadly: Option<&Case> = None;
        while outcomes.contains(&None) {
            for (case, outcome) in cases.iter().zip(&mut *outcomes).filter(|it| it.1.is_none()) {
                let same_cell = |dead: &Case| {
                    dead.shape.dense() == case.shape.dense() && dead.variant == case.variant
                };
                let repeats_a_death = sweeping && deadly.is_some_and(same_cell);
                if searching && avoids_hangs && state.hangs {
                    *outcome = skipped("the target has hung this GPU; --risk-hangs goes on");
                } else if searching && state.too_slow.is_some_and(|bulk| case.shape.bulk() >= bulk)
                {
                    let slow = skipped("the kernel is too slow for this size; raise --timeout");
                    *outcome = slow.map(|it| it.with_reason(Reason::SlowKernel));
                } else if repeats_a_death || searching && state.avoid.skips(case) {
                    *outcome = skipped("similar cases crashed or hung");
                }
            }
            let waiting = (0..cases.len()).filter(|&place| outcomes[place].is_none()).collect_vec();
            // After a death the rest of the round goes in small batches, so that more can be skipped.
            let step = waiting.get(48).copied().filter(|_| searching && deadly.is_some());
            let step = step.unwrap_or(cases.len());
            self.runner.watchdog.base = state.patience(avoids_hangs);
            let dead = self.runner.advance(target, &cases[..step], &mut outcomes[..step])?;
            let judged = |place: &&usize| {
                Some(**place) != dead
                    && outcomes[**place].as_ref().is_some_and(|outcome| outcome.verdict.is_judged())
            };
            state.avoid.survived(waiting.iter().filter(judged).map(|&place| &cases[place]));
            if let Some(place) = dead {
                let verdict = outcomes[place].as_ref().map(|outcome| outcome.verdict);
                let timed_out = matches!(verdict, Some(Verdict::Hang | Verdict::Inconclusive));
                state.avoid.died(&cases[place], if timed_out { 2.0 } else { 0.4 });
                deadly = Some(&cases[place]);
                // The round ends at a first hang, so that it is studied at once and later ones get less time.
                let first_hang = verdict == Some(Verdict::Hang)
                    && !state.hangs
                    && (avoids_hangs || self.shared.job.settings.cases.is_none());
                let first_death = !std::mem::replace(&mut state.has_died, true);
                if searching
                    && (first_hang
                        || state.avoid.has_had_enough()
                        || first_death && self.shared.job.settings.fail_fast)
                {
                    // A kernel that was only slow can still do far smaller cases.
                    let is_far_smaller = |case: &Case| {
                        timed_out
                            && !avoids_hangs
                            && case.shape.bulk() < cases[place].shape.bulk() / 64
                    };
                    let left = cases
                        .iter()
                        .zip(&mut *outcomes)
                        .filter(|it| it.1.is_none() && !is_far_smaller(it.0));
                    left.for_each(|(_, outcome)| {
                        *outcome = skipped("other cases of its batch crashed or hung")
                    });
                }
            }
        }
        Ok(())
    }
}
