//! Runs jobs in batches on one arena: fill everything, launch everything, check everything.

mod arena;
mod bare;
mod judged;

use std::ops::Range;

use smallvec::SmallVec;

use self::judged::Judged;
use super::adapter::{Adapters, Compared};
use super::builds::{Builds, Entries, KernelFacts};
use super::fill::device::{Filler, Space};
use super::fill::{Checked, Image, host};
use super::layout::{self, Gather, Layout};
use super::runtime::{Bound, Runtime, Usable};
use super::{Backend, Judge, Phase, Progress, Results, Stop, Task, limits};
use crate::model::case::Memory;
use crate::model::check::ReadBack;
use crate::model::device::Device;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::plan::{Arg, Buffer, Plan};
use crate::model::source_line::SourceLine;
use crate::model::trace::Trace;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    FillOnHost,
    FillOnDevice,
    /// One job at a time, in exact allocations with no guards.
    Bare,
}

/// A job whose kernels are built.
struct Ready<'a, F> {
    number: usize,
    job: Task<'a>,
    entries: Entries<F>,
}

/// The outcomes of one run of a batch, before its failures are run again alone.
struct Attempt {
    outcomes: Vec<Outcome>,
    /// Whether a failure may be another job's doing.
    doubtful: bool,
}

pub struct Batcher<R: Runtime> {
    device: Device,
    mode: Mode,
    batch_bytes: u64,
    builds: Builds<R::Function>,
    /// Before the arena, which they may have open.
    adapters: Adapters,
    arena: Option<(Space<R::Block>, Memory)>,
    /// For how many rounds the arena has been far too large.
    oversized: u32,
    image: Image,
    filler: Option<Filler<R>>,
    /// Last, so that its context outlives what was made in it.
    runtime: R,
}

impl<R: Runtime> Batcher<R> {
    pub fn new(mut runtime: R, device: &Device, mode: Mode) -> Result<Self, Outcome> {
        let filler = match mode {
            // A Vulkan device may lack the types or the compiler that this takes.
            Mode::FillOnDevice => match Filler::new(&mut runtime, device.api) {
                Err(lack) if lack.verdict == Verdict::Unsupported => None,
                filler => Some(filler?),
            },
            Mode::FillOnHost | Mode::Bare => None,
        };
        Ok(Self {
            device: device.clone(),
            mode,
            batch_bytes: arena::batch_bytes(device),
            builds: Builds::new(),
            adapters: Adapters::new(device, mode == Mode::Bare),
            arena: None,
            oversized: 0,
            image: Image::default(),
            filler,
            runtime,
        })
    }
}

impl<R: Runtime> Backend for Batcher<R> {
    fn inspect(
        &mut self,
        plan: &Plan,
        progress: Progress,
    ) -> Result<Result<KernelFacts, Outcome>, Stop> {
        let plans = [(0, plan)].into_iter();
        let wanted = self.builds.fetch(&mut self.runtime, &self.device, plans, progress)?;
        Ok(wanted.facts(&plan.launches()[0].kernel))
    }

    fn prepare(&mut self, plan: &Plan) -> Result<Option<Outcome>, Stop> {
        if plan.call().is_some() {
            return Ok(self.adapters.prepare(plan));
        }
        if let Err(refusal) = limits::check_device(&self.device, plan, self.allocation(plan)) {
            return Ok(Some(refusal));
        }
        let plans = [(0, plan)].into_iter();
        let wanted = self.builds.fetch(&mut self.runtime, &self.device, plans, &|_| {})?;
        Ok(match wanted.admit::<R>(&self.device, plan)? {
            Ok(entries) => self.over_limit(plan, &entries).map(|(_, refusal)| refusal),
            Err(outcome) => Some(outcome),
        })
    }

    fn lines(&mut self) -> Vec<SourceLine> {
        self.adapters.lines().chain(self.runtime.lines()).collect()
    }

    fn allows_other_adapters(&mut self) -> bool {
        self.adapters.allow_others()
    }

    fn make_extra(&mut self) {
        self.adapters.are_extra = true;
    }

    fn rest(&mut self) {
        self.free_arena();
        self.adapters.rest();
    }

    fn begin_trace(&mut self) {
        self.adapters.traces = true;
        self.runtime.begin_trace();
    }

    fn end_trace(&mut self) -> Option<Trace> {
        self.adapters.end_trace().or(self.runtime.end_trace())
    }

    fn compare(&mut self, batch: &[Compared], progress: Progress) -> Result<Vec<Outcome>, Stop> {
        Ok(self.adapters.compare(batch, progress)?)
    }

    fn call(
        &mut self,
        number: usize,
        compared: Compared,
        progress: Progress,
    ) -> Result<Vec<ReadBack>, Outcome> {
        self.adapters.call(number, compared, progress)
    }

    fn run(
        &mut self,
        jobs: &[Task],
        progress: Progress,
        judge: Judge,
    ) -> Result<Vec<Outcome>, Stop> {
        let Some(&Task { plan, .. }) = jobs.first() else { return Ok(Vec::new()) };
        if plan.call().is_none() {
            return self.run_on_arena(jobs, progress, judge);
        }
        if self.adapters.batches(plan) {
            let ran = self.run_on_arena(jobs, progress, judge);
            // The attempt may have shown that the adapter cannot open the arena.
            if self.adapters.batches(plan) {
                return ran;
            }
            self.free_arena();
        }
        Ok(self.adapters.run(jobs, progress, judge))
    }
}

impl<R: Runtime> Batcher<R> {
    fn run_on_arena(
        &mut self,
        jobs: &[Task],
        progress: Progress,
        judge: Judge,
    ) -> Result<Vec<Outcome>, Stop> {
        let screen = |job: &Task| {
            limits::check_memory(&self.device, job.plan, job.memory)?;
            limits::check_device(&self.device, job.plan, self.allocation(job.plan))
        };
        let mut outcomes: Vec<_> = jobs.iter().map(|job| screen(job).err()).collect();
        let plans = jobs.iter().map(|job| job.plan).enumerate();
        let plans = plans.filter(|(number, _)| outcomes[*number].is_none());
        let wanted = self.builds.fetch(&mut self.runtime, &self.device, plans, progress)?;

        let mut batch: Vec<Ready<R::Function>> = Vec::with_capacity(jobs.len());
        let (mut bytes, mut largest, room) = (0, 0, self.room(jobs[0].plan));
        let most = if self.mode == Mode::Bare { 1 } else { self.runtime.batch_jobs() };
        for (number, &job) in jobs.iter().enumerate() {
            if outcomes[number].is_some() {
                continue;
            }
            let ready = match wanted.admit::<R>(&self.device, job.plan)? {
                Ok(entries) => Ready { number, job, entries },
                Err(outcome) => {
                    outcomes[number] = Some(outcome);
                    continue;
                }
            };
            if let Some((launch, refusal)) = self.over_limit(job.plan, &ready.entries) {
                outcomes[number] = Some(self.try_over_limit(&ready, launch, refusal, progress)?);
                continue;
            }
            let needs = self.allocation(job.plan);
            largest = largest.max(needs);
            let needs = if self.keeps_input(job.plan, needs) { room } else { needs };
            if batch.first().is_some_and(|first| {
                batch.len() == most
                    || bytes + needs > room
                    || first.job.memory != job.memory
                    || program(first.job.plan) != program(job.plan)
            }) {
                self.settle(&batch, &mut outcomes, progress, judge)?;
                batch.clear();
                bytes = 0;
            }
            batch.push(ready);
            bytes += needs;
        }
        if !batch.is_empty() {
            self.settle(&batch, &mut outcomes, progress, judge)?;
        }
        self.free_if_oversized(jobs[0].plan, largest);
        Ok(outcomes.into_iter().map(|outcome| outcome.expect("every job was settled")).collect())
    }

    /// The largest allocation that a plan needs.
    fn allocation(&self, plan: &Plan) -> u64 {
        match self.mode {
            Mode::Bare => plan.buffers.iter().map(Buffer::bytes).max().unwrap_or(0),
            _ => layout::footprint(plan, self.runtime.alignment()),
        }
    }

    /// The first launch whose group its kernel does not allow.
    fn over_limit(&self, plan: &Plan, entries: &Entries<R::Function>) -> Option<(usize, Outcome)> {
        plan.launches().iter().zip(entries).enumerate().find_map(|(place, (launch, entry))| {
            Some((place, limits::over_kernel_wg(&self.device, launch, &entry.built)?))
        })
    }

    /// Launches a refused job, only to learn the error that its users would see.
    fn try_over_limit(
        &mut self,
        ready: &Ready<R::Function>,
        launch: usize,
        mut refusal: Outcome,
        progress: Progress,
    ) -> Result<Outcome, Stop> {
        let shape = ready.job.plan.launches()[launch].geometry.block;
        let refusals = &ready.entries[launch].refusals;
        let known = refusals.borrow().get(&shape).cloned();
        let (error, broken) = match known {
            Some(error) => (error, false),
            None => {
                progress(Phase::OverLimit { job: ready.number, outcome: refusal.clone() });
                let pass = |_, _: Results| Outcome::of(Verdict::Pass);
                let attempt = self.attempt(std::slice::from_ref(ready), &|_| {}, &pass);
                self.image.forget();
                match attempt {
                    Ok(attempt) => {
                        progress(Phase::Running { job: None });
                        let error = attempt.outcomes[0].error();
                        refusals.borrow_mut().insert(shape, error.to_owned());
                        (error.to_owned(), false)
                    }
                    Err(failure) => (failure.error().to_owned(), true),
                }
            }
        };
        if let Some(trouble) = &mut refusal.trouble {
            trouble.error = error;
        }
        if broken { Err(Stop::Broken(refusal)) } else { Ok(refusal) }
    }

    /// Runs a batch, and then alone each of its failures that may have another cause.
    fn settle(
        &mut self,
        batch: &[Ready<R::Function>],
        settled: &mut [Option<Outcome>],
        progress: Progress,
        judge: Judge,
    ) -> Result<(), Stop> {
        let Attempt { mut outcomes, doubtful } = self.attempt(batch, progress, judge)?;
        if doubtful {
            let mut cleared = Vec::new();
            for (place, ready) in batch.chunks(1).enumerate() {
                if outcomes[place].verdict == Verdict::Pass {
                    continue;
                }
                let alone = self.attempt(ready, progress, judge)?.outcomes.remove(0);
                let before = std::mem::replace(&mut outcomes[place], alone);
                if before.verdict.is_finding() && !outcomes[place].verdict.is_finding() {
                    cleared.push((place, before));
                }
            }
            // If no job fails alone, the fault is intermittent, and the first sighting is all there is.
            if !outcomes.iter().any(|outcome| outcome.verdict.is_finding()) {
                cleared.into_iter().for_each(|(place, before)| outcomes[place] = before);
            }
        }
        for (ready, outcome) in batch.iter().zip(outcomes) {
            // A typedef hides a parameter's width until the argument is set.
            if outcome.error() == "CL_INVALID_ARG_SIZE" {
                return Err(Stop::Misdescribed(outcome.detail().into()));
            }
            settled[ready.number] = Some(outcome);
        }
        Ok(())
    }

    fn attempt(
        &mut self,
        batch: &[Ready<R::Function>],
        progress: Progress,
        judge: Judge,
    ) -> Result<Attempt, Outcome> {
        let lone = batch.len() == 1;
        progress(Phase::Running { job: lone.then_some(batch[0].number) });
        if self.mode == Mode::Bare {
            let outcomes = vec![self.run_bare(&batch[0], progress, judge)?];
            return Ok(Attempt { outcomes, doubtful: false });
        }
        let plans: Vec<_> = batch.iter().map(|ready| ready.job.plan).collect();
        let layout = Layout::new(&plans, self.runtime.alignment());
        if let Err(failure) = self.reserve(layout.bytes, batch[0].job) {
            // This is not a lack of memory: a kernel on another stream may have broken the context.
            if failure.verdict == Verdict::ApiError {
                return Err(failure);
            }
            return Ok(Attempt { outcomes: vec![failure; batch.len()], doubtful: !lone });
        }
        let keep = lone && self.keeps_input(plans[0], layout.bytes);
        let Self { runtime, image, filler, adapters, .. } = self;
        let (arena, _) = self.arena.as_ref().expect("the arena was reserved");

        image.begin();
        for (place, (Ready { job, .. }, starts)) in batch.iter().zip(&layout.starts).enumerate() {
            for (buffer, &start) in job.plan.buffers.iter().zip(starts) {
                image.add(buffer, job.input, start, keep);
            }
            image.predict(place, job.plan, starts, job.predicted.unwrap_or_default());
        }
        match filler {
            Some(filler) => filler.write(runtime, image, arena)?,
            None => runtime.map(&arena.block, layout.bytes, |bytes| host::write(image, bytes))?,
        }

        let mut failures = Vec::with_capacity(batch.len());
        if plans[0].call().is_some() {
            let (jobs, job): (Vec<_>, _) =
                (batch.iter().map(|ready| ready.job).collect(), lone.then_some(batch[0].number));
            failures = adapters.call_all(
                &jobs,
                &layout,
                (runtime.share(&arena.block), arena.bytes),
                job,
                progress,
            )?;
        } else {
            for (ready, starts) in batch.iter().zip(&layout.starts) {
                let window = |buffer: usize, skip| {
                    let plan = ready.job.plan;
                    let (bytes, usable) =
                        (plan.buffers[buffer].guarded_bytes(), Some(Usable::of(plan, buffer)));
                    Bound::Window { block: &arena.block, at: starts[buffer], bytes, skip, usable }
                };
                failures.push(launch(runtime, ready, window).err());
            }
            runtime.submit()?;
        }
        if let Some(filler) = filler {
            filler.check(runtime, arena)?;
        }
        let late = runtime.finish(progress)?;
        // Some runtimes fail every command that follows a failed one.
        let contagious = !late.is_empty() && runtime.failures_spread();
        for (number, failure) in late {
            failures[batch.partition_point(|ready| ready.number < number)].get_or_insert(failure);
        }

        let numbers: Vec<_> = batch.iter().map(|ready| ready.number).collect();
        let judged = |checked: &Checked| {
            let wanted = |(place, ready): (usize, &Ready<_>)| {
                layout.results(place, &ready.job, &checked.flagged)
            };
            Judged {
                numbers: &numbers,
                results: batch.iter().enumerate().map(wanted).collect(),
                judge,
            }
        };
        let (Checked { damage, .. }, mut outcomes) = match filler {
            Some(filler) => {
                let checked = filler.checked(runtime, image)?;
                let judged = judged(&checked);
                let gather = Gather::new(judged.ranges());
                let read = runtime.read(&arena.block, &gather.ranges)?;
                (checked, judged.outcomes(failures, |range| gather.find(read, range)))
            }
            None => runtime.map(&arena.block, layout.bytes, |bytes| {
                let checked = host::check(image, bytes);
                let find = |range: Range<u64>| &bytes[range.start as usize..range.end as usize];
                let outcomes = judged(&checked).outcomes(failures, find);
                (checked, outcomes)
            })?,
        };

        let damaged = !damage.is_empty();
        if damaged {
            // A write that strayed this far may have reached the device's tiles too.
            image.clear();
            for (outcome, detail) in outcomes.iter_mut().zip(layout.overruns(&plans, damage)) {
                detail.into_iter().for_each(|detail| outcome.overran(detail));
            }
        }
        let failed = outcomes.iter().any(|outcome| outcome.verdict.is_finding());
        if failed {
            image.forget();
        }
        let doubtful = failed && if lone { image.reuses() } else { damaged || contagious };
        Ok(Attempt { outcomes, doubtful })
    }
}

/// The adapter that runs a plan, if one does.
fn program(plan: &Plan) -> Option<u128> {
    plan.call().map(|call| call.program)
}

/// Queues a job's launches, up to the first that fails.
fn launch<'a, R: Runtime<Block: 'a>>(
    runtime: &mut R,
    ready: &Ready<'a, R::Function>,
    window: impl Fn(usize, u64) -> Bound<'a, R::Block>,
) -> Result<(), Outcome> {
    for (launch, entry) in ready.job.plan.launches().iter().zip(&ready.entries) {
        let bind = |arg: &'a Arg| match *arg {
            Arg::Buffer { buffer, skip } => window(buffer, skip),
            Arg::Local { bytes } => Bound::Local(bytes),
            Arg::Value { element, bits } => Bound::Value(element, bits),
            Arg::Struct(ref fields) => Bound::Struct(fields),
            Arg::Null => Bound::Null,
        };
        let args: SmallVec<[_; 8]> = launch.args.iter().map(bind).collect();
        let function = &entry.built.function;
        runtime.launch(function, &launch.geometry, launch.shared, &args, Some(ready.number))?;
    }
    Ok(())
}
