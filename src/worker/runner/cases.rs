//! Has a worker run a batch of cases, which may have been sent ahead.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;

use super::{Runner, Worker, WorkerKind};
use crate::backend::Phase;
use crate::generate::Round;
use crate::model::case::Case;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::sanitizer::Sanitizer;
use crate::spec::Target;
use crate::worker::ahead::{self, Ahead};
use crate::worker::client::{Halt, Loss, Watch};
use crate::worker::protocol::{Reply, Request};
use crate::worker::watchdog::{self, Watchdog};

/// How a request ended.
type Ended = Result<Vec<Outcome>, Loss>;

#[derive(Clone, Copy)]
enum Awaited {
    /// The last request.
    Request,
    /// The round that was sent ahead with this ticket.
    Round(usize),
    /// The same, but the wait ends with no outcomes if the round goes to another adapter.
    RoundUnlessAside(usize),
}

/// The most rounds and cases that are made in advance for each of a function's adapters.
const ROUNDS_AHEAD: usize = 8;
const CASES_AHEAD: usize = 5632;

/// A case of fewer bytes than this cannot be why memory ran out.
const SMALL_BYTES: u64 = 1 << 20;

/// No fault raises SIGKILL. Linux sends it when the machine or a control group has no memory left.
pub(super) fn was_killed(outcome: &Outcome) -> bool {
    outcome.error() == "SIGKILL"
}

impl Worker {
    fn load(&mut self, number: usize, target: &Target) {
        if self.targets.insert(number) {
            self.client.link.send(&Request::Load(number, target.text.clone()));
        }
    }
}

impl Runner {
    /// Whether another round is worth making in advance of these, of which the first is the current one.
    pub fn wants_round_after<'a>(&self, rounds: impl Iterator<Item = &'a Round>) -> bool {
        let (count, cases) = rounds.fold((0, 0), |sum, it| (sum.0 + 1, sum.1 + it.cases.len()));
        if self.has_adapters() {
            // Rounds are recorded in order, and one giant case may take as long as many of them.
            count < ROUNDS_AHEAD * self.streams && cases < CASES_AHEAD * self.streams
        } else if self.targets.iter().all(|it| it.is_library()) {
            count <= self.streams.min(4)
        } else {
            count <= self.streams
        }
    }

    fn has_adapters(&self) -> bool {
        self.workers.values().any(|worker| worker.client.ahead.has_adapters)
    }

    /// Ends the workers, and says whether a round that was sent ahead has its outcomes.
    pub fn has_finished(&mut self, round: &Arc<Round>) -> bool {
        for (_, worker) in std::mem::take(&mut self.workers) {
            self.keep_finished(worker);
        }
        self.finished.iter().any(|it| Arc::ptr_eq(&it.0, round))
    }

    fn keep_finished(&mut self, worker: Worker) {
        self.finished.extend(worker.client.ahead.into_finished());
    }

    /// Whether a target's rounds can break or hold up each other. A library's have a process each.
    fn shares_context(&self, target: usize) -> bool {
        self.streams > 1 && !self.targets[target].is_library()
    }

    /// Sends a round that will be asked for soon, so that the device need not wait for it. This
    /// changes no outcome. Says whether later rounds may follow it.
    pub fn prefetch(&mut self, round: &Arc<Round>) -> bool {
        let Some(first) = round.cases.first() else { return true };
        let Some(worker) = self.workers.get_mut(&WorkerKind::of(first, &self.device, None)) else {
            return false;
        };
        if worker.client.ahead.holds(round) {
            return true;
        }
        let target = &self.targets[round.target];
        // Libraries and kernels run on different streams, and must not overlap.
        let unlike = |other: usize| self.targets[other].is_library() != target.is_library();
        if self.deadly.contains(&round.target) || worker.client.ahead.targets().any(unlike) {
            return false;
        } else if !ahead::suits(round, target, &self.device, self.memory_cap) {
            // Other adapters can go on beside it.
            return worker.client.ahead.has_adapters;
        }
        worker.load(round.target, target);
        worker.client.link.send(&worker.client.ahead.add(round));
        true
    }

    /// Builds a case's kernels without running them. A pass says that they build.
    pub fn prepare(&mut self, target: usize, case: &Case) -> Result<Outcome, Halt> {
        let ended = self.exchange(self.tools.first().copied(), target, &[case], false)?;
        Ok(ended.map_or_else(|loss| loss.outcome, |mut outcomes| outcomes.remove(0)))
    }

    /// One case under each tool, until one of them objects. Also says whether a worker died.
    pub(super) fn alone(&mut self, target: usize, case: &Case) -> Result<(Outcome, bool), Halt> {
        let plan =
            self.tools.first().and_then(|_| self.targets[target].plan(case, &self.device).ok());
        let suits =
            |tool: &Sanitizer| plan.as_ref().is_none_or(|plan| tool.suits(plan, case.variant.op));
        if !self.tools.is_empty() && !self.tools.iter().any(suits) {
            return Ok((
                Outcome::because(Verdict::Unsupported, "the sanitizer cannot check this type"),
                false,
            ));
        }
        let tools =
            self.tools.iter().copied().filter(suits).map(Some).pad_using(1, |_| None).collect_vec();
        let mut worst = (Outcome::of(Verdict::Excluded), false);
        for tool in tools {
            let result = match self.exchange(tool, target, &[case], true)? {
                Ok(mut outcomes) => (outcomes.remove(0), false),
                Err(loss) => (loss.outcome, true),
            };
            // Oclgrind 21.10's check of values dies on some kernels, which says nothing about them.
            if tool == Some(Sanitizer::OclgrindValues)
                && result.0.reporter().is_none()
                && result.0.verdict != Verdict::Pass
            {
                let failed = Outcome::because(
                    Verdict::Inconclusive,
                    "Oclgrind could not follow the kernel's values",
                );
                return Ok(if worst.0.verdict.is_judged() { worst } else { (failed, result.1) });
            }
            // The layer's instrumentation crashes some versions of lavapipe.
            if tool == Some(Sanitizer::Validation) && result.0.verdict == Verdict::Crash {
                let why = "the driver crashed under the validation layer";
                return Ok((Outcome::because(Verdict::Inconclusive, why), result.1));
            }
            // A report says more than the wrong result that follows from it.
            if !result.0.verdict.is_judged() || result.0.reporter().is_some() {
                return Ok(result);
            } else if result.0.verdict > worst.0.verdict {
                worst = result;
            }
        }
        Ok(worst)
    }

    /// Has a worker `run` a batch, or else only build its one case.
    pub(super) fn exchange(
        &mut self,
        tool: Option<Sanitizer>,
        target: usize,
        batch: &[&Case],
        run: bool,
    ) -> Result<Ended, Halt> {
        let (kind, wanted) = (
            WorkerKind::of(batch[0], &self.device, tool),
            if run && !self.traces { batch } else { &[] },
        );
        let is_wanted = |it: &mut (Arc<Round>, _)| ahead::is_same(&it.0, target, wanted);
        let kept = self.finished.extract_if(.., is_wanted).next();
        if let Some((_, outcomes)) = kept {
            return self.excuse_kills(target, batch, Ok(outcomes));
        } else if let Some(ended) = self.collect(kind, target, wanted)? {
            return self.excuse_kills(target, batch, ended);
        }
        let mut worker = self.take_worker(kind)?;
        worker.load(target, &self.targets[target]);
        let (request, first) = match run {
            true if self.traces => {
                (Request::Trace(target, batch.to_vec()), Phase::Running { job: None })
            }
            true => (Request::Run(target, batch.to_vec()), Phase::Running { job: None }),
            false => (Request::Prepare(target, batch[0]), Phase::Building { job: Some(0) }),
        };
        worker.client.link.send(&request);
        let mut ended = match self.wait(&mut worker, Awaited::Request, first, target, batch) {
            Ok(ended) => ended,
            Err(halt) => {
                self.keep_finished(worker);
                return Err(halt);
            }
        };
        if let Some(tool) = tool {
            // compute-sanitizer prints from a process of its own, a moment after the launch.
            let quiet = Duration::from_millis(if tool.is_in_process() { 0 } else { 8 });
            let reports = tool.read(&worker.client.link.take_printed(quiet));
            self.notes.extend(reports.notes);
            if let Some(mut fault) = reports.faults.into_iter().next() {
                fault.trouble.get_or_insert_default().reporter = Some(tool.to_string());
                match &mut ended {
                    Ok(outcomes) => outcomes[0] = fault,
                    Err(loss) => loss.outcome = fault,
                }
            }
        }
        if let Ok(outcomes) = &mut ended {
            self.workers.insert(kind, worker);
            let all_passed =
                self.unexplained.take_if(|(_, suspects)| suspects.clear(target, wanted));
            // The rounds of several targets may have run side by side.
            let one_target = self.targets.len() == 1;
            if let Some((death, _)) = all_passed
                && let Some(death) =
                    self.never_again(death, batch.len(), &self.device.id.clone(), one_target)
            {
                outcomes[batch.len() - 1] = death;
            }
        } else {
            self.seeks_owner |= ended.as_ref().is_err_and(|loss| loss.outcome.verdict.is_finding());
            self.deadly.insert(target);
            self.unexplained = None;
        }
        self.excuse_kills(target, batch, ended)
    }

    /// Refuses the cases whose process was killed. If a small one was, nothing can be checked here.
    fn excuse_kills(
        &self,
        target: usize,
        batch: &[&Case],
        mut ended: Ended,
    ) -> Result<Ended, Halt> {
        let outcomes = match &mut ended {
            Ok(outcomes) => &mut outcomes[..],
            Err(loss) => std::slice::from_mut(&mut loss.outcome),
        };
        let each_has_one = outcomes.len() == batch.len();
        for (outcome, case) in outcomes.iter_mut().zip(batch).filter(|it| was_killed(it.0)) {
            let why = "its process was killed, as happens when memory runs out";
            let plan = self.targets[target].plan(case, &self.device);
            if each_has_one && plan.is_ok_and(|plan| plan.bytes() < SMALL_BYTES) {
                let name = self.targets[target].name();
                return Err(Halt::Unusable(format!("{name} cannot run even {case}: {why}")));
            }
            *outcome = Outcome::failed(Verdict::Refused, outcome.error(), why);
        }
        Ok(ended)
    }

    /// The result of `batch`, if it was sent ahead. If it was not, waits until the worker's own stream is idle.
    fn collect(
        &mut self,
        kind: WorkerKind,
        target: usize,
        batch: &[&Case],
    ) -> Result<Option<Ended>, Halt> {
        let Some(mut worker) = self.workers.remove(&kind) else { return Ok(None) };
        let wanted = worker.client.ahead.find(target, batch);
        let mut found = None;
        for (ticket, round) in worker.client.ahead.until(wanted) {
            let awaited = match wanted {
                Some(_) => Awaited::Round(ticket),
                None if worker.client.ahead.is_aside(ticket) => continue,
                None => Awaited::RoundUnlessAside(ticket),
            };
            let (cases, phase) =
                (round.cases.iter().collect_vec(), worker.client.ahead.phase(ticket));
            let ended = match self.wait(&mut worker, awaited, phase, round.target, &cases) {
                Ok(ended) => ended,
                Err(halt) => {
                    self.keep_finished(worker);
                    return Err(halt);
                }
            };
            match ended {
                Ok(none) if none.is_empty() => worker.client.ahead.keep(ticket, Reply::Aside),
                Ok(outcomes) if wanted == Some(ticket) => {
                    worker.client.ahead.forget_through(ticket);
                    found = Some(Ok(outcomes));
                }
                Ok(outcomes) => worker.client.ahead.keep(ticket, Reply::Outcomes(outcomes)),
                Err(loss) => {
                    self.seeks_owner |= loss.outcome.verdict.is_finding();
                    self.deadly.extend(worker.client.ahead.targets());
                    // A stream takes its rounds in order, so this one is to blame.
                    if wanted == Some(ticket) && !self.shares_context(target) {
                        return Ok(Some(Err(loss)));
                    }
                    let owner = (wanted == Some(ticket))
                        .then(|| self.simulated_owner(target, batch, &loss.outcome));
                    if let Some(owner @ Some(_)) = owner {
                        return Ok(Some(Err(Loss { owner, ..loss })));
                    }
                    // A silence that does not recur was only slowness.
                    if !matches!(loss.outcome.verdict, Verdict::Hang | Verdict::Inconclusive) {
                        self.unexplained = Some((loss.outcome, worker.client.ahead));
                    }
                    return Ok(None);
                }
            }
        }
        self.workers.insert(kind, worker);
        Ok(found)
    }

    /// Waits for the outcomes of a batch.
    fn wait(
        &self,
        worker: &mut Worker,
        awaited: Awaited,
        phase: Phase,
        target: usize,
        batch: &[&Case],
    ) -> Result<Ended, Halt> {
        let (ticket, ends_aside) = match awaited {
            Awaited::Request => (None, false),
            Awaited::Round(ticket) => (Some(ticket), false),
            Awaited::RoundUnlessAside(ticket) => (Some(ticket), true),
        };
        let (own, watchdog) = (&self.targets[target], self.watchdog.after_startup(worker.startup));
        let allowance = |phase: &Phase, ahead: &Ahead| {
            // Another stream's round may have taken the device first.
            let beside = ahead.beside(ticket).filter(|_| self.shares_context(target));
            let others = beside.map(|round| {
                let cases = round.cases.iter().collect_vec();
                self.limit(&watchdog, round.target, &cases).saturating_sub(watchdog.base)
            });
            self.allowance(&watchdog, phase, target, batch) + others.sum()
        };
        let timed = &|phase| match phase {
            Phase::Compiled(time) => self.compiling.update(|all| all + time),
            Phase::Started(time) => watchdog::first_call_took(&own.text.origin, time),
            _ => {}
        };
        let outcomes = |reply| match reply {
            Reply::Outcomes(outcomes) if outcomes.len() == batch.len() => Some(outcomes),
            Reply::Aside => Some(Vec::new()),
            _ => None,
        };
        let watch = Watch { timed, ends_aside, ..self.watch(&allowance) };
        let mut loss = match worker.client.wait(ticket, phase, &watch, outcomes)? {
            Ok(mut outcomes) => {
                if let [outcome] = &mut outcomes[..] {
                    worker.client.add_last_words(outcome);
                }
                return Ok(Ok(outcomes));
            }
            Err(loss) => loss,
        };
        match loss.phase {
            // A first call that hangs is not waited for as long again.
            Phase::Starting { .. } if loss.outcome.verdict == Verdict::Hang => {
                watchdog::first_call_took(&own.text.origin, Duration::ZERO)
            }
            Phase::Building { job } if own.generates() => {
                loss.outcome = watchdog::compiler_fault(loss.outcome);
                // Kernels that were built as one program are then tried one by one.
                loss.owner = job.filter(|_| batch.iter().map(|case| &case.variant).all_equal());
            }
            Phase::OverLimit { job, ref outcome } if loss.outcome.verdict != Verdict::Refused => {
                (loss.outcome, loss.owner) = (outcome.clone(), Some(job))
            }
            _ => {}
        }
        Ok(Err(Loss { owner: loss.owner.filter(|&place| place < batch.len()), ..loss }))
    }

    /// How long some cases may run.
    fn limit(&self, watchdog: &Watchdog, target: usize, cases: &[&Case]) -> Duration {
        let seconds = cases.iter().filter_map(|case| {
            let plan = self.targets[target].plan(case, &self.device).ok()?;
            Some(plan.seconds(&self.device, case, !self.tools.is_empty()) * f64::from(case.repeats))
        });
        watchdog.limit(seconds.sum(), matches!(cases, [case] if case.repeats == 1))
    }

    /// How long a worker may be silent in this phase of a batch.
    fn allowance(
        &self,
        watchdog: &Watchdog,
        phase: &Phase,
        target: usize,
        batch: &[&Case],
    ) -> Duration {
        let limit = |job: Option<usize>| {
            let cases = job.and_then(|place| batch.get(place..=place));
            self.limit(watchdog, target, cases.unwrap_or(batch))
        };
        let own = &self.targets[target];
        match *phase {
            Phase::Building { .. } if own.generates() => watchdog.generated_build(),
            Phase::Building { .. } => watchdog.build_on(&self.device),
            Phase::Running { job } => limit(job),
            Phase::OverLimit { job, .. } => limit(Some(job)),
            Phase::Starting { job } => limit(job) + watchdog.first_call(&own.text.origin),
            Phase::Compiled(_) | Phase::Started(_) => limit(None),
        }
    }
}
