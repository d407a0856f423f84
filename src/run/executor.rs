//! Runs the experiments of triage in workers.

use std::iter::successors;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::job::Job;
use crate::backend;
use crate::generate::Mutator;
use crate::model::case::Case;
use crate::model::device::{Device, DeviceKind, Omission};
use crate::model::outcome::Outcome;
use crate::model::sanitizer::Sanitizer;
use crate::model::shape::Dim;
use crate::triage::cause::Cause;
use crate::triage::executor::{Executor, Timeout};
use crate::triage::study::Study;
use crate::worker::{self, Runner, Watchdog};

pub struct WorkerExecutor<'a> {
    job: &'a Job,
    target: usize,
    runner: Runner,
}

impl WorkerExecutor<'_> {
    fn on(&self, device: &Device, sanitizer: Option<Sanitizer>) -> Self {
        let mut runner = self.job.runner(device);
        runner.tools = sanitizer.into_iter().collect();
        Self { runner, ..*self }
    }
}

impl Job {
    /// Prepares to study a failure under the sanitizer that reported it, or else the job's first.
    pub(super) fn study<'a>(
        &'a self,
        target: usize,
        device: &'a Device,
        seen: &Outcome,
        known: &'a [Cause],
    ) -> Study<'a, WorkerExecutor<'a>> {
        let mut runner = self.runner(device);
        runner.tools.retain(|tool| seen.reporter().is_none_or(|name| tool.to_string() == name));
        runner.tools.truncate(1);
        let executor = WorkerExecutor { job: self, target, runner };
        Study::new(executor, self.mutator(target, device), known)
    }

    /// The simulator, made like a GPU, if it can run a target in that GPU's place.
    pub(super) fn stand_in(&self, target: usize, gpu: &Device) -> Option<Device> {
        backend::simulator_of(gpu).filter(|it| self.targets[target].runs_on(it))
    }

    pub fn mutator<'a>(&'a self, target: usize, device: &'a Device) -> Mutator<'a> {
        let memory_cap = self.settings.space.memory_cap(device);
        Mutator { target: &self.targets[target], device, memory_cap }
    }
}

fn base(timeout: Timeout) -> Duration {
    match timeout {
        Timeout::Short => Watchdog::SHORT,
        Timeout::Normal => Watchdog::BASE,
        Timeout::Long => 2 * Watchdog::BASE,
    }
}

impl Executor for WorkerExecutor<'_> {
    fn device(&self) -> &Device {
        &self.runner.device
    }

    fn sanitizer(&self) -> Option<Sanitizer> {
        self.runner.tools.first().copied()
    }

    fn run(
        &mut self,
        cases: &[Case],
        outcomes: &mut [Option<Outcome>],
        timeout: Timeout,
        deadline: Option<Instant>,
    ) -> Result<Option<usize>> {
        (self.runner.watchdog.base, self.runner.cutoff) = (base(timeout), deadline);
        Ok(self.runner.advance(self.target, cases, outcomes)?)
    }

    fn restart(&mut self) {
        self.runner.renew();
    }

    fn time_limit(&self, case: &Case, timeout: Timeout) -> Duration {
        let seconds = self.job.mutator(self.target, self.device()).seconds(case).unwrap_or(0.0);
        Watchdog { base: base(timeout), ..self.runner.watchdog }.limit(seconds, true)
    }

    /// Times much smaller cases, to see whether this one could have ended in time. The smallest goes
    /// first, so that a slow kernel shows itself before any of them outlasts the watchdog too.
    fn is_slow(&mut self, case: &Case) -> Result<bool> {
        const RATIO: u32 = 32;
        if self.job.settings.timeout.is_some() {
            return Ok(false);
        }
        let (case, shape) = (Case { repeats: 1, ..case.clone() }, case.shape);
        let presets = [Dim::Inner, Dim::Rows, Dim::Size].into_iter().filter(|_| !shape.is_named());
        let dims = presets.chain(shape.dims().filter(|dim| dim.is_named()));
        let longest = dims.max_by_key(|&dim| shape.get(dim)).expect("a shape has dimensions");
        let unit = if longest == Dim::Size { shape.wg.max(1) } else { 1 };
        let divided = |&units: &u64| Some(units / u64::from(RATIO)).filter(|&fewer| fewer > 0);
        let mutator = self.job.mutator(self.target, self.device());
        let smaller: Vec<Case> = successors(divided(&(shape.get(longest) / unit)), divided)
            .filter_map(|units| shape.with(longest, units * unit))
            .filter_map(|shape| mutator.fitted(&case, shape).into_iter().next())
            .collect();
        (self.runner.watchdog.base, self.runner.cutoff) = (base(Timeout::Long), None);
        let allowed = self.time_limit(&case, Timeout::Normal) / 3 / RATIO;
        'sizes: for step in smaller.chunks(1).rev() {
            // Builds and other processes only add time, so one quick run is enough.
            for _ in 0..4 {
                let start = Instant::now();
                if self.runner.run(self.target, step)?[0].is_fatal() {
                    return Ok(false);
                } else if start.elapsed() < allowed {
                    continue 'sizes;
                }
            }
            return Ok(true);
        }
        Ok(false)
    }

    fn duplicate(&self) -> Self {
        self.on(self.device(), self.sanitizer())
    }

    fn others(&self) -> Vec<Self> {
        let own = self.device();
        // The sanitizer has taken the place of the real devices. A CPU is the safest of those to ask.
        if own.kind == DeviceKind::Simulator && self.sanitizer().is_some() {
            let found = worker::discover(&[own.api], &[]).unwrap_or_default().devices;
            let real = found.into_iter().filter(|it| it.kind != DeviceKind::Simulator);
            let real = real.min_by_key(|it| it.kind != DeviceKind::Cpu);
            return real.map(|real| self.on(&real.made_like(own), None)).into_iter().collect();
        }
        let others = self
            .job
            .devices
            .iter()
            .filter(|it| it.id != own.id && it.api == own.api && !it.interprets_ptx());
        others.map(|device| Self { runner: self.job.runner(device), ..*self }).collect()
    }

    fn sanitizers(&self) -> Vec<Self> {
        let own = self.device();
        if let Some(simulator) = self.job.stand_in(self.target, own) {
            return vec![self.on(&simulator, None)];
        }
        if own.api.dialect().binds_buffers && !own.omits.contains(&Omission::Validation) {
            return vec![self.on(own, Some(Sanitizer::Validation))];
        }
        let Some(Ok(oclgrind)) = own.has_a_simulator().then(worker::oclgrind) else {
            return Vec::new();
        };
        let oclgrind = oclgrind.made_like(own);
        own.api.dialect().sanitizers.iter().map(|&tool| self.on(&oclgrind, Some(tool))).collect()
    }
}
