//! Gives every failure of a round to a finding: a known one, a widened one, or a new one.

use std::env;

use anyhow::Result;

use super::job::InternalError;
use super::shared::{Event, Shared};
use crate::model::case::Case;
use crate::model::device::Device;

use crate::model::outcome::{Outcome, Reason, Traits, Verdict};

use crate::system::files::lacks_room;
use crate::triage::cause::Cause;
use crate::triage::confirm::{Confirmation, accept_hang, confirm};
use crate::worker::pocl_cache;

/// Once a run has this many findings the next ones are explained briefly, or a broken runtime would
/// stretch a short run to an hour.
const MANY_FINDINGS: usize = 8;
/// After this many studies of one target, a failure goes to the nearest finding unstudied.
const MAX_STUDIES: u32 = 16;
/// Shrinking may slip from one fault to another, so a failure can need several studies.
const STUDIES_PER_FAILURE: usize = 4;

const SPARED: &str = "It hung once on a GPU, and was not run again to confirm or shrink it. A GPU that \
    is busy with other work can look the same. --risk-hangs runs it again.";

/// What is known of one target's faults, on all devices.
#[derive(Default)]
pub struct Triage {
    pub causes: Vec<Cause>,
    studies: u32,
    /// Failures that did not show again.
    unconfirmed: u64,
}

/// A round's cases on the device that ran them.
pub struct Failures<'a> {
    pub shared: &'a Shared<'a>,
    pub device: &'a Device,
    pub target: usize,
    pub cases: &'a [Case],
    pub outcomes: &'a mut [Outcome],
    /// Gets the place of each failure that has a finding, with that finding's id.
    pub owners: &'a mut Vec<(usize, String)>,
    /// The search's judged cases before the round, and its seconds at the round's end.
    pub progress: (u64, f64),
    /// Ends the search's workers, which may be running later rounds.
    pub make_way: &'a mut dyn FnMut(),
}

/// What is wrong with this machine, if that may be why a runtime's compiler died or gave up.
fn host_trouble(seen: &Outcome) -> Option<String> {
    if matches!(seen.verdict, Verdict::Mismatch | Verdict::Overrun)
        && seen.reason() != Some(Reason::Unwritten)
    {
        return None;
    } else if seen.error() == "SIGXFSZ" {
        return Some("a file passed this process's limit on size".into());
    }
    let folders = [
        Some(env::temp_dir()),
        pocl_cache::folder(),
        env::var_os("POCL_CACHE_DIR").map(Into::into),
    ];
    folders.into_iter().flatten().find_map(|folder| {
        lacks_room(&folder).map(|error| format!("{} cannot be written: {error}", folder.display()))
    })
}

impl Triage {
    /// Accounts for each failure, and withdraws the verdict of one that cannot be confirmed.
    /// Says whether any experiment was needed, after which the search's workers are suspect.
    pub fn account(&mut self, mut round: Failures) -> Result<bool> {
        let before = (self.studies, self.unconfirmed);
        for place in 0..round.cases.len() {
            if !round.outcomes[place].verdict.is_finding() {
                continue;
            }
            if let Some(owner) = self.owner(&mut round, place)? {
                self.causes[owner].finding.failures += 1;
                round.owners.push((place, self.causes[owner].finding.id.clone()));
                if self.causes[owner].finding.failures == 1 {
                    round.shared.publish(&mut self.causes[owner].finding, None)?;
                    round.shared.stop_if_failed_fast();
                }
            }
        }
        // A fault that shrinking slipped into stays unpublished until the search meets it too.
        let met =
            self.causes.iter().map(|cause| &cause.finding).filter(|finding| finding.failures > 0);
        round.shared.recorder().update(met);
        Ok(before != (self.studies, self.unconfirmed))
    }

    fn owner(&mut self, round: &mut Failures, place: usize) -> Result<Option<usize>> {
        let (job, device, case) = (round.shared.job, round.device, &round.cases[place]);
        let target = &job.targets[round.target];
        let mut latest = None;
        for _ in 0..if job.settings.shrink { STUDIES_PER_FAILURE } else { 1 } {
            let seen = &round.outcomes[place];
            let explains = |causes: &[Cause]| {
                causes.iter().position(|cause| cause.explains(target, device, case, seen))
            };
            let known = explains(&self.causes);
            if known.is_some() || job.is_stopped() {
                return Ok(known.or(latest));
            }
            self.widen(round, place);
            let alike =
                self.causes.iter().rposition(|cause| cause.finding.outcome.fails_like(seen));
            if let Some(owner) =
                explains(&self.causes).or(alike.filter(|_| self.studies >= MAX_STUDIES))
            {
                return Ok(Some(owner));
            }
            let Some(cause) = self.study(round, place)? else { return Ok(latest) };
            latest = Some(match self.causes.iter().position(|known| known.is_same_fault(&cause)) {
                Some(same) => {
                    self.causes[same].merge(cause, &target.param_names());
                    same
                }
                None => {
                    self.causes.push(cause);
                    self.causes.len() - 1
                }
            });
        }
        Ok(latest)
    }

    /// Finds out which known faults show on this case's device, type and operator too.
    fn widen(&mut self, round: &Failures, place: usize) {
        let (job, device, case, seen) =
            (round.shared.job, round.device, &round.cases[place], &round.outcomes[place]);
        for cause in &mut self.causes {
            if !cause.may_be(&job.targets[round.target], device, case, seen) {
                continue;
            }
            let needs = match cause.is_hard_to_try() || !job.settings.shrink {
                true => (cause.finding.device == device.id).then(Traits::default),
                false => job.study(round.target, device, seen, &[]).try_like(cause, case),
            };
            match needs {
                Some(needs) => cause.extend(device, case, needs),
                None => cause.mark_unaffected(device, case),
            }
        }
    }

    fn study(&mut self, round: &mut Failures, place: usize) -> Result<Option<Cause>> {
        let (shared, device, case) = (round.shared, round.device, &round.cases[place]);
        let (name, seen) = (shared.job.targets[round.target].name(), round.outcomes[place].clone());
        let withdrawn = |reason: &str| {
            Outcome::because(Verdict::Inconclusive, format!("{} once; {reason}", seen.label()))
        };
        // After many failures that did not show again, ever fewer are tried.
        if self.unconfirmed >= 8 && !self.unconfirmed.is_power_of_two() {
            self.unconfirmed += 1;
            round.outcomes[place] =
                withdrawn("not tried again, as many others had passed when they were");
            return Ok(None);
        }
        if let Some(trouble) = host_trouble(&seen) {
            shared.note(format!("cases of {name} were given up, as {trouble}"));
            round.outcomes[place] = withdrawn(&trouble);
            return Ok(None);
        }
        (round.make_way)();
        let failure = format!("{name} on {}: {} for {case}", device.id, seen.label());
        (shared.events)(Event::Studying(failure.clone()));
        let earlier = round.cases[..place].iter().zip(&*round.outcomes);
        // What a stray write does to later cases is no fault of theirs.
        let harmless = |verdict| matches!(verdict, Verdict::Pass | Verdict::Mismatch);
        let same_worker = earlier.filter(|(other, outcome)| {
            other.variant.specialise == case.variant.specialise && harmless(outcome.verdict)
        });
        let history: Vec<Case> = same_worker.map(|(other, _)| other.clone()).collect();

        let mut study = shared.job.study(round.target, device, &seen, &self.causes);
        if shared.recorder().record.findings.len() >= MANY_FINDINGS {
            study.explain_briefly();
        }
        let spared = seen.verdict == Verdict::Hang && shared.job.spares(device);
        let confirmation = match spared {
            true => accept_hang(&mut study.worker, case, &seen),
            false => confirm(&mut study.worker, case, &seen, &history),
        };
        match confirmation {
            Ok(Confirmation::Confirmed(first)) if first.outcome.reason() == Some(Reason::Panic) => {
                let detail = first.outcome.detail();
                Err(InternalError(format!("a worker panicked on {name}, {case}: {detail}")).into())
            }
            Ok(Confirmation::Confirmed(first)) => {
                let judged = round.outcomes[..=place].iter().filter(|it| it.verdict.is_judged());
                let found_after = (round.progress.0 + judged.count() as u64, round.progress.1);
                let space =
                    (shared.job.settings.shrink && !spared).then_some(&shared.job.settings.space);
                self.studies += 1;
                let mut cause = study.cause(*first, found_after, space);
                cause.finding.explanation.extend(spared.then(|| SPARED.into()));
                Ok(Some(cause))
            }
            // It was slow, or it fails in another way when it has a worker to itself.
            Ok(Confirmation::Cleared(alone, _))
                if seen.verdict == Verdict::Hang && !alone.verdict.is_finding() =>
            {
                round.outcomes[place] = alone;
                Ok(None)
            }
            Ok(Confirmation::Cleared(alone, _))
                if alone.verdict.is_finding() && self.unconfirmed < 8 =>
            {
                self.unconfirmed += 1;
                round.outcomes[place] = alone;
                self.study(round, place)
            }
            Ok(Confirmation::Cleared(_, tries)) => {
                self.unconfirmed += 1;
                let reason = format!("it did not fail again in {tries} runs in a fresh worker");
                shared.recorder().record.note(format!("{failure}, but {reason}"));
                round.outcomes[place] = withdrawn(&reason);
                Ok(None)
            }
            Err(error) => {
                if shared.job.is_stopped() {
                    shared.note(format!("{failure}, but the run ended before that was confirmed"));
                }
                round.outcomes[place] = withdrawn(&format!("it could not be tried again: {error}"));
                Ok(None)
            }
        }
    }
}
