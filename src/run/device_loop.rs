//! Runs a job's rounds on one device, has their failures studied, and records them.

mod follow;
mod skipping;
mod timing;

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use itertools::{Itertools, chain};

use self::timing::GRACE;
use super::avoid::Avoid;
use super::compilers::Compilers;
use super::covering::Covering;
use super::failures::{Failures, Triage};
use super::health::Health;
use super::pace::Pace;
use super::race_detector;
use super::rounds::NumberedRound;
use super::shared::Shared;
use crate::generate::{Paths, Round, Search};
use crate::model::case::Case;
use crate::model::device::Device;
use crate::model::outcome::{Outcome, Reason, Verdict};
use crate::store::{Cursor, Settings, Work};
use crate::worker::{self, Halt, Runner};

/// Workers are replaced this often, so that a leak in a runtime cannot grow without bound.
const WORKER_LIFE: Duration = Duration::from_secs(300);
/// A search of this time starts more adapters for a function at once.
const LONG: Duration = Duration::from_secs(3);
const HANDOVER: Duration = Duration::from_millis(1);
/// A target is said never to build once this many different builds of it have failed.
const BUILDS_TO_TRY: usize = 8;
/// A device that cannot be opened is tried this often, a second apart, before it is set aside.
const OPENINGS: u32 = 3;

/// What a loop has learned about a target.
#[derive(Default)]
struct TargetState {
    has_built: bool,
    has_died: bool,
    /// The log of a target that never builds here.
    unbuildable: Option<String>,
    /// Whether it is known to hang, so that the next hang need not be waited for as long.
    hangs: bool,
    avoid: Avoid,
    /// Cases of this many elements or more are left out, since the kernel is too slow for them.
    too_slow: Option<u64>,
    pace: Pace,
    paths: Paths,
}

pub struct DeviceLoop<'a> {
    shared: &'a Shared<'a>,
    /// One for each target.
    triages: &'a [Mutex<Triage>],
    device: &'a Device,
    runner: Runner,
    compilers: Compilers,
    /// How many generated kernels have had a case judged.
    kernels: u64,
    states: HashMap<usize, TargetState>,
    start: Instant,
    /// Time spent on triage, which has a budget of its own.
    paused: Duration,
    judged: u64,
    /// Where an earlier process left off.
    resumed: Cursor,
    /// Whether the current round was drawn by a search.
    drawn: bool,
    health: Health,
    covering: Covering<'a>,
    /// After its time is up, the search tries until then to judge the kinds of case that a pass needs.
    overtime: Option<Instant>,
    /// Whether time ran out before the rounds did.
    cut: bool,
    /// The first case's outcome, which says why if none is judged.
    first: Option<Outcome>,
}

impl<'a> DeviceLoop<'a> {
    pub fn new(shared: &'a Shared, triages: &'a [Mutex<Triage>], device: &'a Device) -> Self {
        let (mut runner, start) = (shared.job.runner(device), Instant::now());
        let Settings { time, cases, .. } = shared.job.settings;
        runner.is_long = cases.is_none() && time.is_some_and(|time| time >= LONG);
        let resumed = shared.recorder().record.checkpoint.cursors.get(&device.id).copied();
        let resumed = resumed.unwrap_or_default();
        Self {
            shared,
            triages,
            device,
            runner,
            compilers: Compilers::default(),
            kernels: 0,
            states: HashMap::new(),
            start,
            paused: Duration::ZERO,
            judged: resumed.judged,
            resumed,
            drawn: false,
            health: Health::default(),
            covering: Covering::new(shared.job, device),
            overtime: None,
            cut: false,
            first: None,
        }
    }

    /// Works until the rounds or the time run out. Returns the build log of each target that never built.
    pub fn work(mut self) -> Result<HashMap<usize, String>> {
        let (job, device, first) = (self.shared.job, self.device, self.resumed.round);
        if !self.resumed.done {
            self.covering.begin(&mut self.shared.recorder().record.claim);
            // The next rounds are made while the device works on this one.
            let (ready, rounds) = mpsc::sync_channel(1);
            let make = move || job.numbered_rounds(device, first).all(|it| ready.send(it).is_ok());
            thread::scope(|scope| {
                scope.spawn(make);
                self.take_all(rounds)
            })?;
        }
        Ok(self.states.into_iter().filter_map(|(at, it)| Some((at, it.unbuildable?))).collect())
    }

    fn take_all(&mut self, rounds: mpsc::Receiver<NumberedRound>) -> Result<()> {
        let (job, id) = (self.shared.job, &self.device.id);
        let mut coming = VecDeque::from_iter(rounds.recv());
        // Finding the place where a resumed run left off is no part of its budget.
        self.start = Instant::now();
        let (mut renewed, targets) = (self.start, job.targets_on(self.device).len());
        while let Some(mut next) = coming.pop_front().or_else(|| rounds.recv().ok()) {
            // The thread that makes rounds takes a moment to hand over one that it holds.
            while self.runner.wants_round_after(chain([&next], &coming).map(|it| &*it.round))
                && let Ok(round) = rounds.recv_timeout(HANDOVER)
            {
                coming.push_back(round);
            }
            let has_hung =
                |state: &&TargetState| state.hangs && next.drawn && job.avoids_hangs(self.device);
            let given_up = self.unbuildable() + self.states.values().filter(has_hung).count();
            if given_up >= targets || job.is_stopped() {
                break;
            } else if !self.has_time(&next.round) {
                self.take_finished(chain([next], coming))?;
                break;
            }
            self.fit_to_time(&mut next);
            self.prefetch([&mut next].into_iter().chain(&mut coming));
            if let Some(reason) = self.take(&next)? {
                self.shared.recorder().record.tracking.set_aside.insert(id.clone(), reason);
                return Ok(());
            }
            // Freeing a round takes as long as recording it.
            rayon::spawn(move || drop(next));
            if renewed.elapsed() > WORKER_LIFE {
                self.runner.renew();
                self.compilers.renew();
                worker::pocl_cache::prune();
                renewed = Instant::now();
            }
        }
        // A target that never builds is reported at the job's end, so a resumed run must try it again.
        let done = (!job.is_stopped() || job.has_expired() && job.work == Work::Search)
            && self.unbuildable() == 0;
        let record = &mut self.shared.recorder().record;
        if done && self.cut && job.work != Work::Search {
            record.claim.obstruct(format!("{id}: --time ran out before every case was tried"));
        }
        if let Some(first) = self.first.as_ref().filter(|_| done && self.judged == 0) {
            let (verdict, why) = (first.verdict, first.detail());
            record.note(format!("{id}: no case was judged; the first was {verdict}: {why}"));
        }
        let (compiling, all) = (
            self.runner.compiling.get().as_secs_f64(),
            self.start.elapsed().saturating_sub(self.paused).as_secs_f64(),
        );
        if job.settings.time.is_some_and(|time| self.paused > time.max(GRACE * 4)) {
            let seconds = self.paused.as_secs();
            record.note(format!(
                "{id}: studying findings took {seconds} s on top of --time; --deadline bounds both"
            ));
        }
        if self.kernels > 0 && job.work == Work::Search {
            record.note(format!("{id}: {} generated kernels were tried", self.kernels));
        }
        if compiling >= 0.5 {
            record
                .note(format!("{id}: libraries spent {compiling:.0} s of {all:.0} s on compiling"));
        }
        record.checkpoint.cursors.entry(id.clone()).or_default().done = done;
        if done && record.findings.is_empty() {
            self.runner.rest();
        }
        Ok(())
    }

    /// Once time is up, records those of a search's rounds that were sent ahead and have ended.
    fn take_finished(&mut self, mut rounds: impl Iterator<Item = NumberedRound>) -> Result<()> {
        while let Some(next) = rounds.find(|it| it.drawn && self.runner.has_finished(&it.round))
            && !self.shared.job.is_stopped()
        {
            self.take(&next)?;
        }
        Ok(())
    }

    fn unbuildable(&self) -> usize {
        self.states.values().filter(|state| state.unbuildable.is_some()).count()
    }

    /// Sends rounds ahead, up to the first whose target has yet to build or cannot go ahead.
    fn prefetch<'b>(&mut self, mut rounds: impl Iterator<Item = &'b mut NumberedRound>) {
        rounds.all(|next| {
            let state = self.states.get(&next.round.target);
            state.is_some_and(|it| it.has_built && !it.hangs && !it.pace.is_slow()) && {
                self.fit_to_time(next);
                self.runner.prefetch(&next.round)
            }
        });
    }

    /// Runs a round, and again if the device does not open. Says why the device must be set aside, if it must.
    fn take(&mut self, next: &NumberedRound) -> Result<Option<String>> {
        self.drawn = next.drawn;
        let mut openings = 1;
        loop {
            match self.round(next.number, &next.round)? {
                None | Some(Halt::Stopped) => {
                    return Ok(self.health.complaint().filter(|_| next.drawn));
                }
                Some(halt) if openings == OPENINGS => return Ok(Some(halt.to_string())),
                Some(_) => thread::sleep(Duration::from_secs(1)),
            }
            openings += 1;
        }
    }

    /// Runs and records a round, or as much of it as was done when time ran out. After any other
    /// halt none of it is recorded, so that it can run again whole.
    fn round(&mut self, number: u64, round: &Round) -> Result<Option<Halt>> {
        let (shared, target, mut cases) = (self.shared, round.target, Cow::from(&round.cases));
        if self.states.entry(target).or_default().unbuildable.is_some() {
            return Ok(None);
        }
        // A count of cases must give the same ones in shards and after a resume, which know only
        // their own rounds.
        if shared.job.settings.cases.is_some() {
            self.states.entry(target).or_default().avoid = Avoid::for_one_round();
        }
        // A slow kernel then has some cases judged before one looks like a hang.
        if self.drawn && number == 0 {
            cases.to_mut().sort_by_key(|case| case.shape.bulk());
        }
        let mut outcomes = vec![None; cases.len()];
        let (began, compiled) = (Instant::now(), self.runner.compiling.get());
        let mut halt = self.run(target, &cases, &mut outcomes).err();
        let is_usual =
            |it: &Option<Outcome>| it.as_ref().is_some_and(|it| !it.verdict.is_finding());
        if shared.job.targets[target].calls_python() && outcomes.iter().all(is_usual) {
            let taken = began.elapsed().saturating_sub(self.runner.compiling.get() - compiled);
            let called =
                outcomes.iter().flatten().filter(|it| it.verdict != Verdict::Excluded).count();
            let pace = &mut self.states.entry(target).or_default().pace;
            pace.observe(called, round.seconds, taken.as_secs_f64());
        }
        if halt.is_none() && self.drawn {
            let lowered =
                |(case, it): (_, &Option<_>)| self.at_kernel_limit(target, case, it.as_ref()?);
            let retries = cases.iter().zip(&outcomes).filter_map(lowered).collect_vec();
            let mut more = vec![None; retries.len()];
            halt = self.run(target, &retries, &mut more).err();
            retries.into_iter().for_each(|case| cases.to_mut().push(case));
            outcomes.extend(more);
        }
        if halt.is_none() {
            let mut added = self.follow(round, &cases, &outcomes);
            added.cases.into_iter().for_each(|case| cases.to_mut().push(case));
            outcomes.append(&mut added.outcomes);
            halt = added.halt;
        }
        if outcomes.contains(&None) {
            cases = cases
                .iter()
                .zip(&outcomes)
                .filter(|it| it.1.is_some())
                .map(|it| it.0.clone())
                .collect();
        }
        let mut outcomes = outcomes.into_iter().flatten().collect_vec();
        if shared.job.only_watches(self.device) {
            outcomes.iter_mut().for_each(race_detector::keep_if_certain);
            // It may read a signature in its own way.
            halt.take_if(|halt| matches!(halt, Halt::Misdescribed(_)));
        }
        halt = halt.or_else(|| self.check_builds(target, &mut outcomes).err());
        let name = self.shared.job.targets[target].name();
        if let Some(Halt::Misdescribed(message)) = &halt {
            if shared.recorder().record.tracking.campaign.is_some() {
                self.states.entry(target).or_default().unbuildable = Some(message.clone());
                return Ok(None);
            }
            if shared.job.targets[target].is_library() {
                bail!("{name}: {message}");
            }
            bail!("the target file of {name} does not fit its kernel: {message}");
        }

        let seconds = self.elapsed().as_secs_f64();
        // The lock is held until the round is recorded, so that findings count only recorded failures.
        let (mut held, mut owners) = (None, Vec::new());
        if outcomes.iter().any(|outcome| outcome.verdict.is_finding()) {
            let began = Instant::now();
            let timed_out =
                outcomes.iter().positions(|outcome| outcome.verdict == Verdict::Hang).collect_vec();
            let (device, progress) = (self.device, (self.judged, seconds));
            let triage = held.insert(self.triages[target].lock().expect("no panic while locked"));
            if triage.account(Failures {
                shared,
                device,
                target,
                cases: &cases,
                outcomes: &mut outcomes,
                owners: &mut owners,
                progress,
                end: self.end_of_study(target),
                end_workers: &mut || self.runner.renew(),
            })? {
                self.runner.renew();
                self.compilers.renew();
            }
            self.states.entry(target).or_default().hangs |=
                outcomes.iter().any(|outcome| outcome.verdict == Verdict::Hang);
            let slow = timed_out
                .into_iter()
                .filter(|&place| outcomes[place].reason() == Some(Reason::SlowKernel));
            if let Some(bulk) =
                slow.map(|place| cases[place].shape.bulk() / 4 + 1).min().filter(|_| self.drawn)
            {
                self.states.entry(target).or_default().too_slow = Some(bulk);
                shared.note(format!("{name} is slow on {}, so the search keeps to fewer than {bulk} elements; --timeout allows more", device.id));
            }
            // A faulty compiler gives so many kernels to shrink that this is part of the search.
            if !shared.job.targets[target].generates() {
                self.paused += began.elapsed();
            }
            if shared.job.is_cut_short(&shared.recorder().record) {
                return Ok(Some(Halt::Stopped));
            }
        }
        // The round's findings are published by now, even if the round itself is not recorded.
        let is_last = shared.job.has_expired() && shared.job.work == Work::Search;
        let stopped = halt.is_some() && shared.job.is_stopped() && !is_last;
        if stopped || matches!(halt, Some(Halt::Unusable(_))) {
            return Ok(halt);
        }
        self.cut |= halt.is_some();
        self.first = self.first.take().or_else(|| outcomes.first().cloned());
        self.health.observe(target, &outcomes);
        // A stray write may have spoiled the worker for another target, which would get the blame.
        if shared.job.targets.len() > 1 && outcomes.iter().any(|it| it.verdict == Verdict::Overrun)
        {
            self.runner.renew();
        }
        self.judged += outcomes.iter().filter(|outcome| outcome.verdict.is_judged()).count() as u64;
        let judged = cases.iter().zip(&outcomes).filter(|it| it.1.verdict.is_judged());
        self.kernels += judged.filter_map(|it| it.0.variant.kernel.as_ref()).dedup().count() as u64;
        let mut recorder = self.shared.recorder();
        self.covering.observe(
            &mut recorder.record.claim,
            &shared.job.targets[target],
            &cases,
            &outcomes,
        );
        recorder.record.seconds = recorder.record.seconds.max(seconds);
        self.runner.notes.drain(..).for_each(|note| recorder.record.note(note));
        if outcomes
            .iter()
            .any(|it| it.reason() == Some(Reason::SlowBuild) && !it.verdict.is_finding())
        {
            let slow = "some builds took so long that their cases were given up";
            recorder.record.note(format!("{name} on {}: {slow}", self.device.id));
        }
        recorder.enter([name, &self.device.id], &cases, &outcomes)?;
        for (place, id) in &owners {
            recorder.record.matrices.blame([name, &self.device.id], &cases[*place], id);
        }
        let checkpoint = &mut recorder.record.checkpoint;
        let cursor = Cursor { round: number + 1, judged: self.judged, seconds, done: false };
        checkpoint.cursors.insert(self.device.id.clone(), cursor);
        let findings = held.iter().flat_map(|triage| triage.findings());
        checkpoint.failures.extend(findings.map(|finding| (finding.id.clone(), finding.failures)));
        Ok(halt)
    }

    /// A refused case again, with the largest group that its kernel reports it can take.
    fn at_kernel_limit(&self, target: usize, case: &Case, outcome: &Outcome) -> Option<Case> {
        let (job, limit) = (self.shared.job, outcome.limit().filter(|limit| limit.kernel_wg)?);
        let case = case.resized(case.shape.size, limit.value);
        let allowed = job.settings.space.allows_wg(limit.value);
        (allowed && job.targets[target].plan(&case, self.device).is_ok()).then_some(case)
    }

    /// A failed build is a finding only if some other build of the target succeeds here.
    fn check_builds(&mut self, target: usize, outcomes: &mut [Outcome]) -> Result<(), Halt> {
        let state = self.states.entry(target).or_default();
        let unbuilt = |outcome: &Outcome| outcome.verdict == Verdict::BuildError;
        state.has_built |= outcomes.iter().any(|it| it.verdict.is_judged() && !unbuilt(it));
        let failed = outcomes.iter().find(|outcome| !state.has_built && unbuilt(outcome));
        let Some(log) = failed.map(|outcome| outcome.detail().to_owned()) else { return Ok(()) };
        let (own, device) = (&self.shared.job.targets[target..=target], self.device);
        let others = Search::new(own, device, &Default::default(), 0, Some(400));
        let build = |case: &Case| own[0].plan(case, device).map(|plan| plan.builds()[0].0).ok();
        let distinct = others.flat_map(|round| round.cases).unique_by(build).take(BUILDS_TO_TRY);
        (self.runner.cutoff, self.runner.due) = (None, None);
        let builds = distinct.map(|case| self.runner.prepare(target, &case));
        let built = builds.process_results(|mut all| all.any(|it| it.verdict == Verdict::Pass));
        state.has_built = matches!(built, Ok(true));
        if !state.has_built {
            let why = "the target does not build on this device";
            let failed = outcomes.iter_mut().filter(|outcome| unbuilt(outcome));
            failed.for_each(|outcome| *outcome = Outcome::because(Verdict::Unsupported, why));
            state.unbuildable = Some(log);
        }
        built.map(drop)
    }
}
