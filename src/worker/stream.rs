//! One thread's connection to a device, which turns cases into plans, runs them and judges them.

mod pairs;
mod referred;
mod tensors;

use std::sync::Arc;

use foldhash::HashSet;
use rayon::prelude::*;

use self::referred::References;
use super::experiment::{self, RawLaunch};
use super::protocol::{Reply, Setup};
use crate::backend::{self, Backend, Phase, Stop, Task};
use crate::model::case::Case;
use crate::model::check::{Check, Entry};
use crate::model::device::{Device, Feature};
use crate::model::element::Scalar;
use crate::model::lines::Predicted;
use crate::model::outcome::{Outcome, Reason, Verdict};
use crate::model::plan::{Kernel, Plan, Results};
use crate::oracle::{self, Expectation};
use crate::spec::Target;

/// With fewer cases than this, making their plans is quicker than waking other threads.
const PARALLEL_CASES: usize = 128;

type Progress<'a> = &'a (dyn Fn(Phase) + Sync);

pub struct Stream {
    backend: Box<dyn Backend>,
    pub device: Device,
    memory_cap: u64,
    references: References,
    /// By target, the named dimensions that it has been seen not to reduce over.
    unreduced: HashSet<(String, Entry)>,
}

impl Stream {
    pub fn open(Setup { device, bare, memory_cap, .. }: Setup) -> Result<Self, String> {
        Ok(Self {
            backend: backend::open(&device, bare)?,
            device,
            memory_cap,
            references: References::default(),
            unreduced: HashSet::default(),
        })
    }

    /// Forgets its targets, and frees what they have needed.
    pub fn rest(&mut self) {
        self.backend.rest();
        (self.references, self.unreduced) = Default::default();
    }

    /// Goes on with a `rested` stream if that has the same device.
    pub fn reopen(rested: Option<Self>, setup: Setup) -> Result<Self, String> {
        match rested.filter(|stream| stream.device.id == setup.device.id) {
            Some(stream) => Ok(Self { memory_cap: setup.memory_cap, ..stream }),
            None => Self::open(setup),
        }
    }

    /// One that works beside the worker's own.
    pub fn open_extra(setup: Setup) -> Result<Self, String> {
        let mut stream = Self::open(setup)?;
        stream.backend.make_extra();
        Ok(stream)
    }

    pub fn prepare(&mut self, target: &Target, case: &Case) -> Result<Reply, Stop> {
        let outcome = match target.lower(case, &self.device) {
            Ok(plan) => self.backend.prepare(&plan)?.unwrap_or(Outcome::of(Verdict::Pass)),
            Err(outcome) => outcome,
        };
        Ok(Reply::Outcomes(vec![outcome]))
    }

    pub fn allows_other_adapters(&mut self) -> bool {
        self.backend.allows_other_adapters() && self.references.allow_others()
    }

    pub fn inspect(&mut self, kernel: &Arc<Kernel>, progress: Progress) -> Result<Reply, Stop> {
        Ok(Reply::Facts(match self.backend.inspect(&experiment::unlaunched(kernel), progress) {
            Err(Stop::Misdescribed(log)) => Err(Outcome::because(Verdict::BuildError, log)),
            facts => facts?,
        }))
    }

    pub fn observe(
        &mut self,
        kernel: &Arc<Kernel>,
        launches: &[RawLaunch],
        progress: Progress,
    ) -> Result<Reply, Stop> {
        let plans: Vec<_> = launches.iter().map(|launch| launch.plan(kernel)).collect();
        if plans.iter().any(|plan| plan.bytes() > self.memory_cap) {
            Err(Outcome::because(Verdict::Excluded, "the buffers are too large"))?;
        }
        experiment::observe(&mut *self.backend, launches, &plans, progress).map(Reply::Changes)
    }

    /// Calls a function only to learn what kind of result it has, for which no oracle is needed.
    fn ask(&mut self, target: &Target, cases: &[Case], progress: Progress) -> Result<Reply, Stop> {
        let ask = |case: &Case| {
            let plan = match plan(target, &self.device, self.memory_cap, case) {
                Ok(plan) => plan,
                Err(outcome) => return Ok(outcome),
            };
            let (input, memory) = (&case.input, case.variant.memory);
            let task = Task { plan: &plan, input, memory, predicted: None };
            let unjudged = |_, _: Results| Outcome::of(Verdict::Inconclusive);
            Ok(self.backend.run(&[task], progress, &unjudged)?.remove(0))
        };
        cases.iter().map(ask).collect::<Result<_, _>>().map(Reply::Outcomes)
    }

    pub fn run(
        &mut self,
        target: &Target,
        cases: &[Case],
        progress: Progress,
    ) -> Result<Reply, Stop> {
        if target.asks() {
            return self.ask(target, cases, progress);
        }
        self.outcomes(target, cases, progress).map(Reply::Outcomes)
    }

    pub fn trace(
        &mut self,
        target: &Target,
        cases: &[Case],
        progress: Progress,
    ) -> Result<Reply, Stop> {
        let traced = |(number, case)| {
            self.backend.begin_trace();
            let own = |phase: Phase| progress(phase.owned_by(&|_| Some(number)));
            let mut outcome = self.outcomes(target, std::slice::from_ref(case), &own)?.remove(0);
            let trace = self.backend.end_trace().filter(|_| outcome.verdict == Verdict::Pass);
            outcome.trouble.get_or_insert_default().trace = trace;
            Ok(outcome)
        };
        cases.iter().enumerate().map(traced).collect::<Result<_, _>>().map(Reply::Outcomes)
    }

    fn outcomes(
        &mut self,
        target: &Target,
        cases: &[Case],
        progress: Progress,
    ) -> Result<Vec<Outcome>, Stop> {
        let mut outcomes = Vec::with_capacity(cases.len());
        let has_oracle = |case: &Case| case.check == Check::Oracle;
        for part in cases.chunk_by(|a, b| has_oracle(a) == has_oracle(b)) {
            let first = outcomes.len();
            let owner = |job: Option<usize>| job.map(|job| first + job);
            let own = |phase: Phase| progress(phase.owned_by(&owner));
            outcomes.extend(match has_oracle(&part[0]) {
                true => self.run_judged(target, part, &own)?,
                false => self.run_pairs(target, part, &own)?,
            });
        }
        // A failure's outcome may be replaced once it is studied.
        let (lines, carrier) =
            (self.backend.lines(), outcomes.iter_mut().min_by_key(|it| it.verdict.is_finding()));
        if let Some(outcome) = carrier.filter(|_| !lines.is_empty() && !target.is_built_in()) {
            outcome.trouble.get_or_insert_default().lines = lines;
        }
        Ok(outcomes)
    }

    fn run_judged(
        &mut self,
        target: &Target,
        cases: &[Case],
        progress: Progress,
    ) -> Result<Vec<Outcome>, Stop> {
        if cases[0].variant.op.is_unknown() {
            let why = "the target has no `ops` and no `reference` to judge a case by itself";
            return Ok(vec![Outcome::because(Verdict::Excluded, why); cases.len()]);
        } else if target.is_named() {
            return self.compare(target, cases, progress);
        } else if cases[0].variant.op.is_user_defined() {
            return self.run_referred(target, cases, progress);
        }
        let (device, memory_cap) = (&self.device, self.memory_cap);
        let lower = |case: &Case| {
            let plan = plan(target, device, memory_cap, case)?;
            let reduction = target.reduction(&case.variant);
            Lowered::new(target, case, plan, oracle::expect(&reduction, &case.input, &case.shape))
        };
        let lowered: Vec<_> = cases.par_iter().with_min_len(PARALLEL_CASES).map(lower).collect();
        let batch = Batch { target, device, cases, progress };
        batch.run(&mut *self.backend, &lowered, &|_, _, outcome| outcome)
    }
}

/// Cases that run together.
struct Batch<'a> {
    target: &'a Target,
    device: &'a Device,
    cases: &'a [Case],
    progress: Progress<'a>,
}

impl Batch<'_> {
    /// Runs and judges the cases that have no outcome yet. `review` may correct the verdict on a
    /// launch, given its case's number and its results.
    fn run(
        &self,
        backend: &mut dyn Backend,
        lowered: &[Result<Lowered, Outcome>],
        review: &(impl Fn(usize, Results, Outcome) -> Outcome + Sync),
    ) -> Result<Vec<Outcome>, Stop> {
        let Self { target, device, cases, progress } = *self;
        // Each repeat of a case is a job, and `owners` has the case of each job.
        let (mut jobs, mut owners) =
            (Vec::with_capacity(cases.len()), Vec::with_capacity(cases.len()));
        for (number, (case, lowered)) in cases.iter().zip(lowered).enumerate() {
            let Ok(Lowered { plan, expectation, predicted }) = lowered else { continue };
            for _ in 0..case.repeats {
                jobs.push(Task {
                    plan,
                    input: &case.input,
                    memory: case.variant.memory,
                    predicted: predicted.as_deref(),
                });
                owners.push((number, expectation));
            }
        }
        let judge = |job: usize, results: Results| {
            let (number, expectation) = owners[job];
            let (case, plan) = (&cases[number], jobs[job].plan);
            let outcome = expectation.judge(&target.reduction(&case.variant), case, plan, results);
            review(number, results, outcome)
        };
        let owner = |job: usize| owners[job].0;
        let report = |phase: Phase| progress(phase.owned_by(&|job| job.map(owner)));
        let mut ran = refuse_invalid(backend.run(&jobs, &report, &judge))?.into_iter();

        let outcome = |(case, lowered): (&Case, &Result<Lowered, Outcome>)| match lowered {
            Ok(lowered) => {
                let outcome = worst(ran.by_ref().take(case.repeats as usize));
                excuse(target, device, case, lowered.excuse(target, outcome))
            }
            Err(outcome) => outcome.clone(),
        };
        Ok(cases.iter().zip(lowered).map(outcome).collect())
    }
}

/// Ends the target's work if what a library returned does not fit its target file.
fn refuse_invalid(ran: Result<Vec<Outcome>, Stop>) -> Result<Vec<Outcome>, Stop> {
    let failures = match &ran {
        Ok(outcomes) => &outcomes[..],
        Err(Stop::Broken(outcome)) => std::slice::from_ref(outcome),
        Err(Stop::Misdescribed(_)) => &[],
    };
    match failures.iter().find(|outcome| outcome.reason() == Some(Reason::Invalid)) {
        Some(invalid) => Err(Stop::Misdescribed(invalid.detail().into())),
        None => ran,
    }
}

/// A case that is ready to run.
struct Lowered {
    plan: Plan,
    expectation: Expectation,
    predicted: Option<Vec<Predicted>>,
}

impl Lowered {
    fn new(
        target: &Target,
        case: &Case,
        plan: Plan,
        expectation: Result<Expectation, &str>,
    ) -> Result<Self, Outcome> {
        let expectation =
            expectation.map_err(|reason| Outcome::because(Verdict::Inconclusive, reason))?;
        let predicted = expectation.predict(
            &target.reduction(&case.variant),
            &case.input,
            &plan,
            case.shape.lines(),
        );
        Ok(Self { plan, expectation, predicted })
    }

    fn excuse(&self, target: &Target, outcome: Outcome) -> Outcome {
        let raised = outcome.verdict == Verdict::ApiError && target.is_library();
        if raised && self.expectation.leaves_a_line_open() {
            let reason = "it raised for an input of which one line has no defined result";
            return Outcome::because(Verdict::Inconclusive, reason);
        }
        outcome
    }
}

fn plan(target: &Target, device: &Device, memory_cap: u64, case: &Case) -> Result<Plan, Outcome> {
    let plan = target.lower(case, device)?;
    // A plan that is past the device's own limits is refused later, with the name of the limit.
    if plan.peak_bytes() > memory_cap && plan.fits(device) {
        let needs = bytesize::ByteSize(plan.peak_bytes());
        return Err(Outcome::because(
            Verdict::Excluded,
            format!("its buffers take {needs}; raise --max-memory"),
        ));
    }
    Ok(plan)
}

/// The worst outcome of a case's repeats, with the count of those that failed.
fn worst(repeats: impl Iterator<Item = Outcome>) -> Outcome {
    let join = |a: Outcome, b: Outcome| Outcome {
        hits: a.hits + b.hits,
        ..if b.verdict > a.verdict { b } else { a }
    };
    repeats.reduce(join).expect("a case runs at least once")
}

/// A kernel can store halves on any device, but only some devices let it compute with them.
fn excuse(target: &Target, device: &Device, case: &Case, outcome: Outcome) -> Outcome {
    if outcome.verdict == Verdict::BuildError && !device.has(Feature::Fp16) {
        let reduction = target.reduction(&case.variant);
        if [reduction.element, reduction.acc].iter().any(|of| of.scalar == Scalar::F16) {
            return Outcome::because(Verdict::Unsupported, "the device lacks fp16");
        }
    }
    outcome
}
