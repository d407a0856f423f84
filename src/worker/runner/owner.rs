//! Finds the case that is to blame when a batch crashes or hangs its worker.

use std::time::{Duration, Instant};

use itertools::Itertools;

use super::{Runner, WorkerKind};
use crate::backend;
use crate::model::case::Case;
use crate::model::outcome::{Outcome, Verdict};
use crate::worker::client::{Halt, Loss};

/// Whether a death was the doing of the code under test, so that it counts even if it never recurs.
fn is_own_fault(death: &Outcome) -> bool {
    let signals = ["SIGSEGV", "SIGBUS", "SIGABRT", "SIGFPE", "SIGILL", "SIGTRAP"];
    death.verdict == Verdict::ApiError
        || death.verdict == Verdict::Crash && signals.contains(&death.error())
}

impl Runner {
    /// The outcome of every case.
    pub fn run(&mut self, target: usize, cases: &[Case]) -> Result<Vec<Outcome>, Halt> {
        let mut outcomes = vec![None; cases.len()];
        while outcomes.contains(&None) {
            self.advance(target, cases, &mut outcomes)?;
        }
        Ok(outcomes.into_iter().flatten().collect())
    }

    /// Fills in missing outcomes until a worker dies. Returns the number of the case that killed it.
    pub fn advance(
        &mut self,
        target: usize,
        cases: &[Case],
        outcomes: &mut [Option<Outcome>],
    ) -> Result<Option<usize>, Halt> {
        let pending = (0..cases.len()).filter(|&number| outcomes[number].is_none());
        let kinds = pending.into_group_map_by(|&it| WorkerKind::of(&cases[it], &self.device, None));
        for (_, numbers) in kinds.into_iter().sorted() {
            let batch = numbers.iter().map(|&number| &cases[number]).collect_vec();
            let mut settle = |place: usize, outcome| outcomes[numbers[place]] = Some(outcome);
            let dead = self.advance_alike(target, &batch, &mut settle);
            self.seeks_owner = false;
            if let Some(place) = dead? {
                return Ok(Some(numbers[place]));
            }
        }
        Ok(None)
    }

    /// As `advance`, for cases that one kind of worker runs.
    fn advance_alike(
        &mut self,
        target: usize,
        batch: &[&Case],
        settle: &mut dyn FnMut(usize, Outcome),
    ) -> Result<Option<usize>, Halt> {
        let mut death = None;
        if batch.len() > 1 && self.tools.is_empty() {
            match self.exchange(None, target, batch, true)? {
                Ok(outcomes) => {
                    (0..).zip(outcomes).for_each(|(place, outcome)| settle(place, outcome));
                    return Ok(None);
                }
                Err(Loss { outcome, owner: Some(place), .. }) => {
                    settle(place, outcome);
                    return Ok(Some(place));
                }
                Err(Loss { outcome, .. }) => match self.simulated_owner(target, batch, &outcome) {
                    Some(place) => {
                        settle(place, outcome);
                        return Ok(Some(place));
                    }
                    None => death = Some(outcome),
                },
            }
        }
        for (place, case) in batch.iter().enumerate() {
            let (outcome, died) = self.alone(target, case)?;
            settle(place, outcome);
            if died {
                return Ok(Some(place));
            }
        }
        let Some(death) = death else { return Ok(None) };
        let place = format!("{} on {}", self.targets[target].name(), self.device.id);
        let blamed = self.bisect(target, batch)?.or_else(|| {
            Some((batch.len() - 1, self.never_again(death, batch.len(), &place, true)?))
        });
        Ok(blamed.map(|(place, outcome)| {
            settle(place, outcome);
            place
        }))
    }

    /// If a batch has hung a GPU, its first case that would hang by the simulator's account.
    pub(super) fn simulated_owner(
        &self,
        target: usize,
        batch: &[&Case],
        death: &Outcome,
    ) -> Option<usize> {
        const TIME: Duration = Duration::from_secs(30);
        const BYTES: u64 = 16 << 20;
        const AT_ONCE: usize = 8;
        let simulator =
            (death.verdict == Verdict::Hang).then(|| backend::simulator_of(&self.device))??;
        let mut runner =
            Self::new(simulator, self.targets.clone(), self.watchdog, BYTES, self.stop.clone());
        runner.cutoff = Some(Instant::now() + TIME);
        let hangs = |it: &Outcome| {
            it.reporter().is_some() && (it.verdict == Verdict::Hang || it.error() == "divergence")
        };
        for (some, first) in batch.chunks(AT_ONCE).zip((0..).step_by(AT_ONCE)) {
            let outcomes = runner.run(target, &some.iter().copied().cloned().collect_vec()).ok()?;
            if let Some(place) = outcomes.iter().position(hangs) {
                return Some(first + place);
            }
        }
        None
    }

    /// For a batch of which no case dies alone: the last case of its shortest start that does die.
    fn bisect(&mut self, target: usize, batch: &[&Case]) -> Result<Option<(usize, Outcome)>, Halt> {
        let (mut safe, mut deadly, mut outcome) = (0, batch.len() + 1, None);
        while deadly - safe > 1 {
            let length = if outcome.is_none() { batch.len() } else { (safe + deadly) / 2 };
            self.renew();
            match self.exchange(None, target, &batch[..length], true)? {
                Ok(_) => safe = length,
                Err(loss) => (deadly, outcome) = (length, Some(loss.outcome)),
            }
        }
        Ok(outcome.map(|outcome| (deadly - 1, outcome)))
    }

    /// Deals with a death among some `cases` that did not recur. If they are all of `one_target` and
    /// the fault is their own, it gives the outcome for the last of them; otherwise it leaves a note.
    pub(super) fn never_again(
        &mut self,
        mut death: Outcome,
        cases: usize,
        place: &str,
        one_target: bool,
    ) -> Option<Outcome> {
        if !one_target || !is_own_fault(&death) {
            let label = death.label();
            self.notes.push(format!("{place}: a batch ended in {label}, and never did again"));
            return None;
        }
        death.trouble.get_or_insert_default().detail +=
            &format!("; it was one of a batch of {cases} cases, any of which may be the cause");
        Some(death)
    }
}
