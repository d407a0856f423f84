//! One device's share of a job: runs its rounds, has their failures triaged, and records them.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::Ordering;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use itertools::Itertools;

use super::avoid::Avoid;
use super::failures::Failures;
use super::health::Health;
use super::work::Turn;
use super::{Shared, Work};
use crate::generate::{Round, Search};
use crate::model::case::Case;
use crate::model::device::Device;
use crate::model::outcome::{Outcome, Verdict};
use crate::store::Cursor;
use crate::worker::{self, Halt, Runner, SLOW_BUILD, Watchdog};

/// Workers are replaced this often, so that a leak in a runtime cannot grow without bound.
const WORKER_LIFE: Duration = Duration::from_secs(300);
/// When time is up, a round may still take this long, so that a hang in it is seen.
const GRACE: Duration = Duration::from_secs(4);
/// A target is said never to build once this many different builds of it have failed.
const BUILDS_TO_TRY: usize = 8;
/// A device that cannot be opened is tried this often, a second apart, before it is set aside.
const OPENINGS: u32 = 3;

/// What a lane has learned about a target.
#[derive(Default)]
struct TargetState {
    has_built: bool,
    has_died: bool,
    /// The log of a target that never builds here.
    unbuildable: Option<String>,
    /// Whether it is known to hang, so that the next hang need not be waited for as long.
    hangs: bool,
    avoid: Avoid,
}

pub struct DeviceLoop<'a> {
    shared: &'a Shared<'a>,
    device: &'a Device,
    runner: Runner,
    states: HashMap<usize, TargetState>,
    start: Instant,
    /// Time spent on triage, which has a budget of its own.
    paused: Duration,
    judged: u64,
    /// Where an earlier process left off.
    resumed: Cursor,
    /// Whether the round in hand was drawn by a search.
    drawn: bool,
    health: Health,
    /// Whether time ran out before the rounds did.
    cut: bool,
    /// Why the first case that was not judged was not.
    excuse: Option<String>,
}

impl<'a> DeviceLoop<'a> {
    pub fn new(shared: &'a Shared, device: &'a Device) -> Self {
        let (runner, start) = (shared.job.runner(device), Instant::now());
        let resumed = shared.recorder().record.checkpoint.cursors.get(&device.id).copied();
        let resumed = resumed.unwrap_or_default();
        Self {
            shared,
            device,
            runner,
            states: HashMap::new(),
            start,
            paused: Duration::ZERO,
            judged: resumed.judged,
            resumed,
            drawn: false,
            health: Health::default(),
            cut: false,
            excuse: None,
        }
    }

    fn elapsed(&self) -> Duration {
        let earlier = Duration::try_from_secs_f64(self.resumed.seconds).unwrap_or_default();
        earlier + self.start.elapsed().saturating_sub(self.paused)
    }

    /// Works until the rounds or the time run out. Returns the build log of each target that never built.
    pub fn work(mut self) -> Result<HashMap<usize, String>> {
        let (job, device) = (self.shared.job, self.device);
        let targets = job.targets.iter().filter(|target| target.api() == device.api).count();
        if self.resumed.done {
            return Ok(HashMap::new());
        }
        let (mut renewed, first) = (Instant::now(), self.resumed.round);
        std::thread::scope(|scope| -> Result<()> {
            // The next rounds are made while the device works on this one.
            let (ready, rounds) = mpsc::sync_channel(self.runner.prefetch_depth());
            scope.spawn(move || {
                job.turns(device, first).try_for_each(|turn| ready.send(turn).map_err(drop))
            });
            let mut coming = VecDeque::new();
            for count in 0u64.. {
                let Some(turn) = coming.pop_front().or_else(|| rounds.recv().ok()) else { break };
                coming.extend(
                    rounds.try_iter().take(self.runner.prefetch_depth() - 1 - coming.len()),
                );
                if count == 0 {
                    // Finding the place where a resumed run left off is no part of its budget.
                    self.start = Instant::now();
                }
                let left = job.settings.time.map(|time| time.saturating_sub(self.elapsed()));
                let hopeless =
                    self.states.values().filter(|state| state.unbuildable.is_some()).count()
                        == targets;
                self.cut |= left == Some(Duration::ZERO);
                if left == Some(Duration::ZERO) || hopeless || job.stop.load(Ordering::Relaxed) {
                    break;
                }
                // The first cases are waited for, however slow the build.
                self.runner.cutoff =
                    left.filter(|_| self.judged > 0).map(|left| Instant::now() + left + GRACE);
                self.prefetch([&turn].into_iter().chain(&coming));
                if let Some(reason) = self.take(&turn)? {
                    self.shared.recorder().record.watch.set_aside.insert(device.id.clone(), reason);
                    return Ok(());
                }
                if renewed.elapsed() > WORKER_LIFE {
                    self.runner.renew();
                    worker::pocl_cache::prune();
                    renewed = Instant::now();
                }
            }
            // A target that never builds is judged at the job's end, which a resumed run must reach too.
            let done = !job.stop.load(Ordering::Relaxed)
                && self.states.values().all(|state| state.unbuildable.is_none());
            let mut recorder = self.shared.recorder();
            if done && self.cut && !matches!(job.work, Work::Search) {
                let id = &device.id;
                recorder.record.note(format!("{id}: --time ran out before every case was tried"));
            }
            if let Some(excuse) = self.excuse.take().filter(|_| done && self.judged == 0) {
                recorder.record.note(format!("{}: no case was judged; {excuse}", device.id));
            }
            recorder.record.checkpoint.cursors.entry(device.id.clone()).or_default().done = done;
            Ok(())
        })?;
        Ok(self
            .states
            .into_iter()
            .filter_map(|(target, state)| Some((target, state.unbuildable?)))
            .collect())
    }

    /// Sends turns ahead, up to the first whose target has yet to build or cannot go ahead.
    fn prefetch<'b>(&mut self, mut turns: impl Iterator<Item = &'b Turn>) {
        turns.all(|Turn { round, .. }| {
            self.states.get(&round.target).is_some_and(|state| state.has_built)
                && self.runner.prefetch(round)
        });
    }

    /// Takes a turn. Says why the device must be set aside, if it must.
    fn take(&mut self, turn: &Turn) -> Result<Option<String>> {
        self.drawn = turn.drawn;
        let mut openings = 1;
        loop {
            match self.round(turn.number, &turn.round)? {
                None | Some(Halt::Stopped) => {
                    return Ok(self.health.complaint().filter(|_| turn.drawn));
                }
                Some(halt) if openings == OPENINGS => return Ok(Some(halt.to_string())),
                Some(_) => std::thread::sleep(Duration::from_secs(1)),
            }
            openings += 1;
        }
    }

    /// Runs and records a round, or as much of it as was done when time ran out. After any other
    /// halt none of it is recorded, so that it can run again whole.
    fn round(&mut self, number: u64, round: &Round) -> Result<Option<Halt>> {
        let (shared, target, mut cases) = (self.shared, round.target, round.cases.clone());
        if self.states.entry(target).or_default().unbuildable.is_some() {
            return Ok(None);
        }
        let mut outcomes = vec![None; cases.len()];
        let mut halt = self.run(target, &cases, &mut outcomes).err();
        if halt.is_none() && self.drawn {
            let retries = self.at_kernel_limits(target, &cases, &outcomes);
            let mut more = vec![None; retries.len()];
            halt = self.run(target, &retries, &mut more).err();
            cases.extend(retries);
            outcomes.extend(more);
        }
        let (cases, mut outcomes): (Vec<Case>, Vec<Outcome>) = cases
            .into_iter()
            .zip(outcomes)
            .filter_map(|(case, outcome)| Some((case, outcome?)))
            .unzip();
        halt = halt.or_else(|| self.check_builds(target, &mut outcomes).err());
        let name = self.shared.job.targets[target].name();
        if let Some(Halt::Misdescribed(message)) = &halt {
            bail!("the target file of {name} does not fit its kernel: {message}");
        }

        let stopped = halt.is_some() && shared.job.stop.load(Ordering::Relaxed);
        if stopped || matches!(halt, Some(Halt::Unusable(_))) {
            return Ok(halt);
        }

        let seconds = self.elapsed().as_secs_f64();
        self.cut |= halt.is_some();
        if self.judged == 0 && self.excuse.is_none() {
            let excuse =
                |first: &Outcome| format!("the first was {}: {}", first.verdict, first.detail());
            self.excuse = outcomes.first().map(excuse);
        }
        self.health.observe(target, &outcomes);
        // It is held until the round is entered, so that its counts are those of recorded rounds.
        let mut held = None;
        if outcomes.iter().any(|outcome| outcome.verdict.is_finding()) {
            let began = Instant::now();
            let (device, progress) = (self.device, (self.judged, seconds));
            let triage = held.insert(shared.triages[target].lock().expect("no panic while locked"));
            if triage.account(Failures {
                shared,
                device,
                target,
                cases: &cases,
                outcomes: &mut outcomes,
                progress,
                make_way: &mut || self.runner.renew(),
            })? {
                self.runner.renew();
            }
            self.states.entry(target).or_default().hangs |=
                outcomes.iter().any(|outcome| outcome.verdict == Verdict::Hang);
            self.paused += began.elapsed();
            if shared.job.is_cut_short(&shared.recorder().record) {
                return Ok(Some(Halt::Stopped));
            }
        }
        self.judged += outcomes.iter().filter(|outcome| outcome.verdict.is_judged()).count() as u64;
        let mut recorder = self.shared.recorder();
        recorder.record.seconds = recorder.record.seconds.max(seconds);
        self.runner.notes.drain(..).for_each(|note| recorder.record.note(note));
        if outcomes.iter().any(|outcome| outcome.error() == SLOW_BUILD) {
            recorder.record.note(format!(
                "{name} on {}: some builds took so long that their cases were given up",
                self.device.id
            ));
        }
        recorder.enter(name, &self.device.id, &cases, &outcomes)?;
        let checkpoint = &mut recorder.record.checkpoint;
        let cursor = Cursor { round: number + 1, judged: self.judged, seconds, done: false };
        checkpoint.cursors.insert(self.device.id.clone(), cursor);
        let findings = held.iter().flat_map(|triage| &triage.causes).map(|cause| &cause.finding);
        checkpoint.failures.extend(findings.map(|finding| (finding.id.clone(), finding.failures)));
        Ok(halt)
    }

    /// Fills in outcomes. Cases that would only cost another worker are skipped.
    fn run(
        &mut self,
        target: usize,
        cases: &[Case],
        outcomes: &mut [Option<Outcome>],
    ) -> Result<(), Halt> {
        let searching = self.drawn;
        let state = self.states.entry(target).or_default();
        let mut deadly: Option<&Case> = None;
        while outcomes.contains(&None) {
            for (case, outcome) in
                cases.iter().zip(&mut *outcomes).filter(|(_, outcome)| outcome.is_none())
            {
                let same_cell = |dead: &Case| {
                    (dead.shape.size, dead.shape.wg, &dead.variant)
                        == (case.shape.size, case.shape.wg, &case.variant)
                };
                let sweeping = matches!(self.shared.job.work, Work::Sweep);
                if searching && state.avoid.skips(case) || sweeping && deadly.is_some_and(same_cell)
                {
                    *outcome = Some(Outcome::because(
                        Verdict::Excluded,
                        "skipped, as like cases cost a worker each",
                    ));
                }
            }
            let waiting = (0..cases.len()).filter(|&place| outcomes[place].is_none()).collect_vec();
            // After a death the rest of a search's round goes in small steps, each of which teaches.
            let step = if searching && deadly.is_some() {
                waiting.get(48).copied().unwrap_or(cases.len())
            } else {
                cases.len()
            };
            self.runner.watchdog.base = if state.hangs { Watchdog::HASTY } else { Watchdog::BASE };
            let dead = self.runner.advance(target, &cases[..step], &mut outcomes[..step])?;
            let judged = |place: &&usize| {
                Some(**place) != dead
                    && outcomes[**place].as_ref().is_some_and(|outcome| outcome.verdict.is_judged())
            };
            state.avoid.survived(waiting.iter().filter(judged).map(|&place| &cases[place]));
            if let Some(place) = dead {
                let verdict = outcomes[place].as_ref().map(|outcome| outcome.verdict);
                state.avoid.died(
                    &cases[place],
                    if matches!(verdict, Some(Verdict::Hang | Verdict::Inconclusive)) {
                        2.0
                    } else {
                        0.4
                    },
                );
                deadly = Some(&cases[place]);
                // A search hears of a first hang at once; later ones are then given less time.
                let first_hang = verdict == Some(Verdict::Hang) && !state.hangs;
                let first_death = !std::mem::replace(&mut state.has_died, true);
                if searching && (first_hang || first_death && self.shared.job.settings.fail_fast) {
                    let skipped = "skipped, as its round had crashed or hung";
                    for outcome in outcomes.iter_mut().filter(|outcome| outcome.is_none()) {
                        *outcome = Some(Outcome::because(Verdict::Excluded, skipped));
                    }
                }
            }
        }
        Ok(())
    }

    /// The refused cases again, with the largest group that their kernel reports it can take.
    fn at_kernel_limits(
        &self,
        target: usize,
        cases: &[Case],
        outcomes: &[Option<Outcome>],
    ) -> Vec<Case> {
        let job = self.shared.job;
        let lowered = |(case, outcome): (&Case, &Option<Outcome>)| {
            let limit = outcome
                .as_ref()?
                .limit()
                .filter(|limit| limit.kernel_wg && job.settings.space.allows_wg(limit.value))?;
            let case = case.resized(case.shape.size, limit.value);
            job.targets[target].plan(&case, self.device).is_ok().then_some(case)
        };
        cases.iter().zip(outcomes).filter_map(lowered).collect()
    }

    /// A failed build is a finding only if some other build of the target succeeds here.
    fn check_builds(&mut self, target: usize, outcomes: &mut [Outcome]) -> Result<(), Halt> {
        let state = self.states.entry(target).or_default();
        state.has_built |= outcomes
            .iter()
            .any(|outcome| outcome.verdict.is_judged() && outcome.verdict != Verdict::BuildError);
        let failed = outcomes.iter().find(|outcome| outcome.verdict == Verdict::BuildError);
        let Some(log) =
            failed.filter(|_| !state.has_built).map(|outcome| outcome.detail().to_owned())
        else {
            return Ok(());
        };
        let own = &self.shared.job.targets[target..=target];
        let others = Search::new(own, self.device, &Default::default(), 0, Some(400))
            .flat_map(|round| round.cases);
        let distinct = others
            .unique_by(|case| own[0].plan(case, self.device).map(|plan| plan.builds()[0].0).ok());
        self.runner.cutoff = None;
        let mut halt = Ok(());
        for case in distinct.take(BUILDS_TO_TRY) {
            match self.runner.prepare(target, &case) {
                Ok(outcome) if outcome.verdict == Verdict::Pass => {
                    state.has_built = true;
                    return Ok(());
                }
                Ok(_) => {}
                Err(error) => {
                    halt = Err(error);
                    break;
                }
            }
        }
        for outcome in outcomes.iter_mut().filter(|outcome| outcome.verdict == Verdict::BuildError)
        {
            *outcome =
                Outcome::because(Verdict::Unsupported, "the target does not build on this device");
        }
        state.unbuildable = Some(log);
        halt
    }
}
