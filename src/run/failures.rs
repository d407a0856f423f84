//! Assigns every failure of a round to a finding, which may be new or may grow to cover it.

use std::env;
use std::time::Instant;

use anyhow::Result;

use super::job::InternalError;
use super::shared::{Event, Shared};
use crate::model::case::Case;
use crate::model::device::Device;
use crate::model::finding::{Finding, Status};
use crate::model::outcome::{Outcome, Reason, Traits, Verdict};
use crate::spec::Target;
use crate::system::files::lacks_room;
use crate::triage::cause::{Cause, is_nondeterministic};
use crate::triage::confirm::{Confirmation, accept_hang, confirm};
use crate::triage::contrast::INTERPRETED;
use crate::worker::{Halt, pocl_cache};

/// Once a run has this many findings the next ones are explained briefly, or a broken runtime would
/// stretch a short run to an hour.
const MANY_FINDINGS: usize = 8;
/// After this many studies of one target, a failure goes to the nearest finding unstudied.
const MAX_STUDIES: u32 = 16;
/// After this many failures that did not show again, only some are tried again.
const MANY_UNCONFIRMED: u64 = 8;
/// Shrinking may end at another fault than it began with, so a failure can need several studies.
const STUDIES_PER_FAILURE: usize = 4;

const HUNG_ONCE: &str = "It hung once on a GPU, and was not run again to confirm or shrink it. A GPU that \
    is busy with other work can look the same. --risk-hangs runs it again.";
const CUT_SHORT: &str = "Its study was cut short, so a smaller case may fail too. The next night, or a \
    run with this one as its baseline, shrinks and explains it under the same id.";
const RARE: &str =
    "A rare race looks like this, and so does state that an earlier call left behind.";

/// What is known of one target's faults, on all devices.
#[derive(Default)]
pub struct Triage {
    causes: Vec<Cause>,
    /// Findings that have not been studied. They explain no other failure, which would hide its cause.
    provisional: Vec<Finding>,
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
    /// When a study must end by the clock.
    pub end: Option<Instant>,
    /// Ends the search's workers, which may be running later rounds.
    pub end_workers: &'a mut dyn FnMut(),
}

impl Failures<'_> {
    /// Takes back the verdict of a failure that is no finding.
    fn withdraw(&mut self, place: usize, reason: &str) {
        let detail = format!("{} once; {reason}", self.outcomes[place].label());
        self.outcomes[place] = Outcome::because(Verdict::Inconclusive, detail);
    }

    /// Whether a fault that has been studied is the one behind a provisional finding.
    fn accounts_for(&self, cause: &Cause, earlier: &Finding) -> bool {
        let job = self.shared.job;
        let failure = job.device(&earlier.device).zip(earlier.test.case());
        cause.finding.id == earlier.id
            || failure.is_some_and(|(device, case)| {
                cause.explains(&job.targets[self.target], device, case, &earlier.outcome)
            })
    }
}

/// What is wrong with this machine, if that may be why a runtime's compiler died or gave up.
fn host_trouble(seen: &Outcome) -> Option<String> {
    if seen.verdict.is_about_results() && seen.reason() != Some(Reason::Unwritten) {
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
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.causes.iter().map(|cause| &cause.finding).chain(&self.provisional)
    }

    /// Takes up an open finding of an earlier run.
    pub fn recall(&mut self, finding: Finding, target: &Target, device: Option<&Device>) {
        match finding.is_provisional() {
            true => self.provisional.push(finding),
            false => self.causes.extend(Cause::stored(finding, target, device)),
        }
    }

    /// Gives each failure to a finding, or withdraws its verdict if the machine was to blame.
    /// Says whether any experiment was needed, after which the search's workers are suspect.
    pub fn account(&mut self, mut round: Failures) -> Result<bool> {
        let before = (self.studies, self.unconfirmed);
        for place in 0..round.cases.len() {
            if !round.outcomes[place].verdict.is_finding() {
                continue;
            }
            let Some(id) = self.owner(&mut round, place)? else { continue };
            let mut all =
                self.causes.iter_mut().map(|it| &mut it.finding).chain(&mut self.provisional);
            let finding = all.find(|finding| finding.id == id).expect("an owner is a finding");
            finding.failures += 1;
            round.owners.push((place, id));
            if finding.failures == 1 {
                round.shared.publish(finding, None)?;
                round.shared.stop_if_failed_fast();
            }
        }
        self.absorb_provisional(&mut round)?;
        // A fault that only shrinking has met stays unpublished until the search meets it too.
        round.shared.recorder().update(self.findings().filter(|finding| finding.failures > 0));
        Ok(before != (self.studies, self.unconfirmed))
    }

    /// Gives up the provisional findings that a studied one has come to explain.
    fn absorb_provisional(&mut self, round: &mut Failures) -> Result<()> {
        for earlier in std::mem::take(&mut self.provisional) {
            let mut met = self.causes.iter_mut().filter(|cause| cause.finding.failures > 0);
            let Some(Cause { finding: successor, .. }) =
                met.find(|it| round.accounts_for(it, &earlier))
            else {
                self.provisional.push(earlier);
                continue;
            };
            successor.failures += earlier.failures;
            if successor.id != earlier.id {
                round
                    .owners
                    .iter_mut()
                    .filter(|it| it.1 == earlier.id)
                    .for_each(|it| it.1.clone_from(&successor.id));
                round.shared.recorder().withdraw(&earlier.id, &successor.id)?;
            }
        }
        Ok(())
    }

    /// The id of the finding that a failure belongs to.
    fn owner(&mut self, round: &mut Failures, place: usize) -> Result<Option<String>> {
        let (job, device, case) = (round.shared.job, round.device, &round.cases[place]);
        let target = &job.targets[round.target];
        let id = |finding: &Finding| finding.id.clone();
        let mut latest = None;
        for _ in 0..if job.settings.shrink { STUDIES_PER_FAILURE } else { 1 } {
            let seen = &round.outcomes[place];
            let explains = |causes: &[Cause]| {
                let mut all = causes.iter();
                all.find(|cause| cause.explains(target, device, case, seen))
                    .map(|it| id(&it.finding))
            };
            let is_alike = |finding: &&Finding| finding.outcome.fails_like(seen);
            if let Some(owner) = explains(&self.causes) {
                return Ok(Some(owner));
            } else if job.is_stopped() {
                // Only this run's findings may take it, or a new fault would hide behind a known one.
                let record = &round.shared.recorder().record;
                let is_fresh =
                    |it: &&Finding| it.is_provisional() || record.status_of(&it.id) == Status::New;
                let owner =
                    latest.clone().or(self.findings().filter(is_fresh).find(is_alike).map(id));
                if owner.is_some() || job.has_failed_fast(record) {
                    return Ok(owner);
                }
            } else {
                self.widen(round, place);
            }
            let nearest = self.causes.iter().map(|it| &it.finding).rfind(is_alike);
            let nearest = nearest.filter(|_| self.studies >= MAX_STUDIES);
            if let Some(owner) = explains(&self.causes).or(nearest.map(id)) {
                return Ok(Some(owner));
            }
            // After many failures that did not show again, ever fewer are tried.
            let skips_rerun =
                self.unconfirmed >= MANY_UNCONFIRMED && !self.unconfirmed.is_power_of_two();
            let earlier = self.provisional.iter().find(is_alike);
            // A study that this run's time has ended would get no further a second time.
            let is_out_of_time =
                round.end.is_some() && self.studies > 0 && earlier.is_some_and(|it| it.cut_short);
            let earlier = earlier.map(id);
            if skips_rerun && earlier.is_none() && seen.may_be_the_machines() {
                self.unconfirmed += 1;
                round.withdraw(place, "not tried again, as many others had passed when they were");
                return Ok(None);
            } else if earlier.is_some()
                && (skips_rerun
                    || is_out_of_time
                    || seen.verdict == Verdict::Hang && job.avoids_hangs(device))
            {
                self.unconfirmed += u64::from(skips_rerun);
                return Ok(earlier);
            }
            let mut studied = self.study(round, place)?;
            if let Some(cause) = studied.as_mut().filter(|_| target.is_guessed()) {
                cause.finding.explanation.push(format!(
                    "The operator, `{}`, was guessed by a draft that nobody has checked, as were the \
                     arguments. If the code is meant to do something else, this may be no fault: \
                     correct the target file. If the file is right, delete its `guessed`.",
                    case.variant.op
                ));
            }
            match studied {
                Some(cause) if cause.finding.is_provisional() => {
                    return Ok(Some(self.admit_provisional(round, cause)));
                }
                Some(cause) => latest = Some(self.admit(round, cause)),
                None => break,
            }
        }
        Ok(latest)
    }

    /// Adds a fault that has been studied, or merges it with a known one, and gives its id.
    fn admit(&mut self, round: &Failures, mut cause: Cause) -> String {
        if let Some(same) = self.causes.iter_mut().find(|known| known.is_same_fault(&cause)) {
            same.merge(cause, &round.shared.job.targets[round.target].param_names());
            return same.finding.id.clone();
        }
        // A fault that an earlier run reported without a study keeps its id, so that it does not count as new.
        let record = &round.shared.recorder().record;
        let is_its = |earlier: &&Finding| {
            record.status_of(&earlier.id) == Status::Known
                && self.causes.iter().all(|known| known.finding.id != earlier.id)
                && (earlier.cut_short && earlier.outcome.fails_like(&cause.finding.outcome)
                    || round.accounts_for(&cause, earlier))
        };
        if let Some(earlier) = self.provisional.iter().find(is_its) {
            cause.finding.id.clone_from(&earlier.id);
        }
        let id = cause.finding.id.clone();
        self.causes.push(cause);
        id
    }

    /// Adds a failure that could not be studied, and gives the id of its finding.
    fn admit_provisional(&mut self, round: &Failures, cause: Cause) -> String {
        let own = &cause.finding;
        let is_alike = |other: &Finding| other.outcome.fails_like(&own.outcome);
        if let Some(same) = self.causes.iter_mut().find(|known| {
            known.finding.id == own.id
                || !own.cut_short && is_alike(&known.finding) && is_nondeterministic(&known.finding)
        }) {
            if !own.cut_short {
                same.merge(cause, &round.shared.job.targets[round.target].param_names());
            }
            return same.finding.id.clone();
        }
        // What a stray write does to later cases does not show again in a fresh worker.
        let strays = |other: &&Finding| {
            !own.cut_short && other.verdict() == Verdict::Overrun && other.failures > 0
        };
        let earlier =
            self.provisional.iter().find(|it| is_alike(it)).or(self.findings().find(strays));
        earlier.map(|earlier| earlier.id.clone()).unwrap_or_else(|| {
            self.provisional.push(own.clone());
            own.id.clone()
        })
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

    /// Studies on the simulator a case that has hung a GPU, if that reports a fault in it.
    fn simulate_hang(
        &self,
        round: &Failures,
        place: usize,
        found_after: (u64, f64),
    ) -> Option<Cause> {
        let (job, case, seen) = (round.shared.job, &round.cases[place], &round.outcomes[place]);
        let simulator = job
            .stand_in(round.target, round.device)
            .filter(|_| case.shape.bulk() <= INTERPRETED)?;
        let simulator = Device { id: round.device.id.clone(), ..simulator };
        let mut study = job.study(round.target, &simulator, seen, &[]);
        study.worker.end = round.end;
        let there = study
            .worker
            .run(std::slice::from_ref(case))
            .ok()?
            .pop()
            .filter(|it| it.reporter().is_some())?;
        let Confirmation::Confirmed(first) = confirm(&mut study.worker, case, &there, &[]).ok()?
        else {
            return None;
        };
        let mut cause =
            study.cause(*first, found_after, job.settings.shrink.then_some(&job.settings.space));
        let finding = &mut cause.finding;
        let report = std::mem::replace(&mut finding.outcome, seen.clone());
        finding.explanation.insert(
            0,
            format!(
                "It hung the GPU once, and was then shrunk on sim:0, which reports: {}.",
                report.detail()
            ),
        );
        finding.unconfirmed = true;
        Some(cause)
    }

    fn study(&mut self, round: &mut Failures, place: usize) -> Result<Option<Cause>> {
        let (shared, device, case) = (round.shared, round.device, &round.cases[place]);
        let (name, seen) = (shared.job.targets[round.target].name(), round.outcomes[place].clone());
        if let Some(trouble) = host_trouble(&seen) {
            shared.note(format!("cases of {name} were given up, as {trouble}"));
            round.withdraw(place, &trouble);
            return Ok(None);
        }
        (round.end_workers)();
        let failure = format!("{name} on {}: {} for {case}", device.id, seen.label());
        (shared.events)(Event::Studying(failure.clone()));
        let earlier = round.cases[..place].iter().zip(&*round.outcomes);
        // What a stray write does to later cases is no fault of theirs.
        let harmless =
            |verdict| matches!(verdict, Verdict::Pass | Verdict::Varies | Verdict::Mismatch);
        let same_worker = earlier.filter(|(other, outcome)| {
            other.variant.specialise == case.variant.specialise && harmless(outcome.verdict)
        });
        let history: Vec<Case> = same_worker.map(|(other, _)| other.clone()).collect();
        let judged = round.outcomes[..=place].iter().filter(|it| it.verdict.is_judged());
        let found_after = (round.progress.0 + judged.count() as u64, round.progress.1);

        let mut study = shared.job.study(round.target, device, &seen, &self.causes);
        study.worker.end = round.end;
        if shared.recorder().record.findings.len() >= MANY_FINDINGS {
            study.explain_briefly();
        }
        let hung_once = seen.verdict == Verdict::Hang && shared.job.avoids_hangs(device);
        if let Some(cause) =
            hung_once.then(|| self.simulate_hang(round, place, found_after)).flatten()
        {
            self.studies += 1;
            return Ok(Some(cause));
        }
        let confirmation = match hung_once {
            _ if shared.job.is_stopped() => Err(Halt::Stopped.into()),
            true => accept_hang(&mut study.worker, case, &seen),
            false => confirm(&mut study.worker, case, &seen, &history),
        };
        if let Ok(Confirmation::Confirmed(first)) = &confirmation
            && let Some(reason) = study.simulators_own(first)
        {
            shared.note(format!("cases of {name} could not be judged, as {reason}"));
            round.withdraw(place, reason);
            return Ok(None);
        }
        match confirmation {
            Ok(Confirmation::Confirmed(first)) if first.outcome.reason() == Some(Reason::Panic) => {
                let detail = first.outcome.detail();
                Err(InternalError(format!("a worker panicked on {name}, {case}: {detail}")).into())
            }
            Ok(Confirmation::Confirmed(first)) => {
                let space = (shared.job.settings.shrink && !hung_once)
                    .then_some(&shared.job.settings.space);
                self.studies += 1;
                let mut cause = study.cause(*first, found_after, space);
                let finding = &mut cause.finding;
                let is_stopped = space.is_some() && shared.job.is_stopped();
                (finding.unconfirmed, finding.cut_short) =
                    (hung_once, finding.cut_short || is_stopped);
                finding.explanation.extend(hung_once.then(|| HUNG_ONCE.into()));
                finding.explanation.extend(is_stopped.then(|| CUT_SHORT.into()));
                Ok(Some(cause))
            }
            // It was slow or judged in haste, or it fails in another way when it has a worker to itself.
            Ok(Confirmation::Cleared(alone, _))
                if (seen.verdict == Verdict::Hang || seen.miss().is_some_and(|it| it.is_hasty))
                    && !alone.verdict.is_finding() =>
            {
                round.outcomes[place] = alone;
                Ok(None)
            }
            Ok(Confirmation::Cleared(alone, _))
                if alone.verdict.is_finding()
                    && self.unconfirmed < MANY_UNCONFIRMED
                    && (seen.may_be_the_machines() || !alone.may_be_the_machines()) =>
            {
                self.unconfirmed += 1;
                round.outcomes[place] = alone;
                self.study(round, place)
            }
            Ok(Confirmation::Cleared(_, tries)) => {
                self.unconfirmed += 1;
                let reason = format!("did not fail again in {tries} runs in a fresh worker");
                if seen.may_be_the_machines() {
                    shared.note(format!("{failure}, but it {reason}"));
                    round.withdraw(place, &format!("it {reason}"));
                    return Ok(None);
                }
                let mut cause = study.seen_once(case, &seen, tries, found_after);
                cause.finding.explanation.push(format!("It was seen once, and {reason}. {RARE}"));
                Ok(Some(cause))
            }
            Err(error) if seen.may_be_the_machines() => {
                let reason = format!("it could not be tried again: {error}");
                // A resumed run will come to this case again.
                if !shared.job.is_stopped() || shared.job.has_expired() {
                    shared.obstruct(format!("{failure}, and {reason}"));
                }
                round.withdraw(place, &reason);
                Ok(None)
            }
            Err(error) => {
                let mut cause = study.seen_once(case, &seen, 0, found_after);
                cause.finding.cut_short = true;
                let reason = format!("It was seen once, and could not be tried again: {error}.");
                cause.finding.explanation.extend([reason, CUT_SHORT.into()]);
                Ok(Some(cause))
            }
        }
    }
}
