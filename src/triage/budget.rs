//! Charges experiments by a model of their cost, so that a busy machine makes the same ones.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use foldhash::HashSet;
use itertools::chain;

use super::executor::{Executor, Timeout};
use crate::generate::Mutator;
use crate::model::adapter::Program;
use crate::model::case::Case;
use crate::model::device::DeviceKind;
use crate::model::outcome::{Outcome, Reason, Verdict};

/// The modelled seconds of a request to a worker, whatever it holds.
const REQUEST: f64 = 3e-4;
/// The modelled seconds of compiling a library's adapter.
const ADAPTER_BUILD: f64 = 4.0;
/// The seconds for which an endless build of a generated kernel is waited for.
const ENDLESS_BUILD: f64 = 12.0;
/// Before a result is called wrong, its reference is called about this many times as often as for a pass.
const MISS_FACTOR: f64 = 8.0;
/// Experiments also end once they have taken this many times their budget by the clock.
const CLOCK_FACTOR: f64 = 8.0;
const SLOW_CALL: f64 = 0.02;
const CONFIRMING_CALLS: f64 = 4.0;

/// An executor with a budget of modelled seconds for runs, builds, fresh workers and hangs.
pub struct Budgeted<'a, E> {
    pub executor: E,
    pub mutator: Mutator<'a>,
    /// Whether the target is known to hang, so that the next hang gets a short timeout.
    pub hangs: bool,
    /// When every finite budget ends by the clock.
    pub end: Option<Instant>,
    /// The fewest seconds that a launch has taken beyond what the model allows it.
    call: f64,
    left: f64,
    deadline: Option<Instant>,
    /// The builds that have been paid for; runtimes and foldfuzz cache them across workers.
    built: HashSet<(u128, u64)>,
}

impl<'a, E: Executor> Budgeted<'a, E> {
    /// It starts with no limit.
    pub fn new(executor: E, mutator: Mutator<'a>, hangs: bool) -> Self {
        let built = HashSet::default();
        Self {
            executor,
            mutator,
            hangs,
            end: None,
            call: f64::INFINITY,
            left: f64::INFINITY,
            deadline: None,
            built,
        }
    }

    /// Starts a new budget, which may be infinite.
    pub fn allow(&mut self, seconds: f64) {
        self.left = seconds;
        let clock = Duration::try_from_secs_f64(CLOCK_FACTOR * seconds);
        // What is found must still be confirmed.
        let reserve = Duration::from_secs_f64(CONFIRMING_CALLS * self.slow_call().unwrap_or(0.0));
        let end = self.end.map(|end| end.checked_sub(reserve).unwrap_or(end));
        self.deadline = clock.ok().and_then(|clock| chain([Instant::now() + clock], end).min());
    }

    /// The seconds of a call, if the clock bounds the study and they are too many to run cases in bulk.
    pub fn slow_call(&self) -> Option<f64> {
        self.end.map(|_| self.call).filter(|call| (SLOW_CALL..f64::INFINITY).contains(call))
    }

    pub fn is_overdue(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() > deadline)
    }

    pub fn is_spent(&self) -> bool {
        self.left < 0.0 || self.is_overdue()
    }

    pub fn restart(&mut self) {
        self.executor.restart();
        // Opening a GPU takes longer, and several times as long under a sanitizer.
        self.left -= match (self.mutator.device.kind, self.executor.sanitizer()) {
            (DeviceKind::Gpu, Some(_)) => 1.5,
            (DeviceKind::Gpu, None) => 0.4,
            _ => 0.15,
        };
    }

    /// The outcome of every case, unless they cost more than is left.
    pub fn run(&mut self, cases: &[Case]) -> Result<Vec<Outcome>> {
        self.run_with(cases, None)
    }

    /// As `run`, but with this timeout if one is given.
    pub fn run_with(&mut self, cases: &[Case], timeout: Option<Timeout>) -> Result<Vec<Outcome>> {
        self.left -= REQUEST + cases.iter().map(|case| self.cost(case)).sum::<f64>();
        let (mut outcomes, began) = (vec![None; cases.len()], Instant::now());
        while outcomes.contains(&None) {
            ensure!(!self.is_spent(), "the budget for experiments is spent");
            let usual = if self.hangs { Timeout::Short } else { Timeout::Normal };
            let timeout = timeout.unwrap_or(usual);
            let died = self.executor.run(cases, &mut outcomes, timeout, self.deadline)?;
            let Some(place) = died else { continue };
            self.restart();
            if outcomes[place]
                .as_ref()
                .is_some_and(|it| it.reason() == Some(Reason::SlowBuild) && it.verdict.is_finding())
            {
                self.left -= ENDLESS_BUILD;
            }
            // Other inputs of the same shape would most likely kill the worker too, so they are skipped.
            let alike = |case: &Case| {
                (case.shape, &case.variant) == (cases[place].shape, &cases[place].variant)
            };
            for (_, outcome) in cases.iter().zip(&mut outcomes).filter(|it| alike(it.0)) {
                outcome.get_or_insert(Outcome::of(Verdict::Excluded));
            }
            if outcomes[place].as_ref().is_some_and(|outcome| outcome.verdict == Verdict::Hang) {
                self.left -= self.executor.time_limit(&cases[place], timeout).as_secs_f64();
                self.hangs = true;
            }
        }
        let outcomes: Vec<Outcome> = outcomes.into_iter().flatten().collect();
        if self.end.is_some() && outcomes.iter().all(|it| it.verdict.is_judged()) {
            let launches = |case: &Case| f64::from(case.repeats);
            let modelled =
                cases.iter().filter_map(|it| Some(self.mutator.seconds(it)? * launches(it)));
            let beyond = began.elapsed().as_secs_f64() - CLOCK_FACTOR * modelled.sum::<f64>();
            self.call = self.call.min(beyond / cases.iter().map(launches).sum::<f64>());
        }
        let missed =
            cases.iter().zip(&outcomes).filter(|it| it.1.miss().is_some() && !it.0.is_pair());
        self.left -= MISS_FACTOR * missed.filter_map(|it| self.mutator.seconds(it.0)).sum::<f64>();
        Ok(outcomes)
    }

    /// The modelled seconds of a case, and of those of its builds that are new.
    fn cost(&mut self, case: &Case) -> f64 {
        let Mutator { target, device, .. } = self.mutator;
        let Ok(plan) = target.plan(case, device) else { return 0.0 };
        let alone =
            plan.jit_seconds().map_or(device.api.dialect().lone_build_seconds, |jit| jit.min(1.0));
        let compiled = plan.call().filter(|it| matches!(it.adapter.program, Program::Compiled(_)));
        let adapter = compiled.is_some_and(|call| self.built.insert((call.program, u64::MAX)));
        let builds = self.mutator.builds(&plan, case).filter(|&key| self.built.insert(key)).count();
        plan.seconds(device, case, self.executor.sanitizer().is_some()) * f64::from(case.repeats)
            + alone * builds as f64
            + if adapter { ADAPTER_BUILD } else { 0.0 }
    }
}
