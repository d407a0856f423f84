//! Runs experiments on one build of a kernel, and gives up before they can harm a device.

use std::time::Duration;

use anyhow::{Result, bail};
use itertools::{Itertools, iproduct};

use super::description::Description;
use super::experiment::{Data, Experiment, Point};
use super::grade::{FULL_MARKS, marks};
use super::instance::Instance;
use super::outcome::{GaveUp, GpuTimeout};
use crate::backend::KernelFacts;
use crate::model::device::{Device, DeviceKind};
use crate::model::outcome::Verdict;
use crate::model::plan::Kernel;
use crate::worker::{Runner, Watchdog};

/// After each crash a new worker must start, which takes up to a second.
const MAX_CRASHES: u32 = 24;
const MAX_CPU_HANGS: u32 = 3;

/// A search ends well before this, unless a kernel has scores of scalars to find values for.
const MAX_LAUNCHES: usize = 100_000;

/// Two inputs are enough to put the winner in two places, and to try high and low poison.
const TURNS: [Data; 2] = [Data::Lines { turn: 0 }, Data::Lines { turn: 1 }];

/// The marks of a description at each of some points.
#[derive(Clone, Debug, Default)]
pub struct Score(Vec<u64>);

impl Score {
    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    pub fn is_perfect(&self) -> bool {
        self.0.iter().all(|&marks| marks == FULL_MARKS)
    }

    /// Those of its points at which everything was explained.
    pub fn passed(&self, points: &[Point]) -> Vec<Point> {
        self.0.iter().positions(|&marks| marks == FULL_MARKS).map(|at| points[at]).collect()
    }
}

/// A runner for experiments, whose buffers are small and whose launches are short.
pub fn runner(device: Device) -> Runner {
    // A GPU may be serving others, and a simulator is slow.
    let base = Watchdog::BASE * if device.kind == DeviceKind::Cpu { 1 } else { 4 };
    let watchdog = Watchdog { fixed: None, base, build: Duration::from_secs(120) };
    Runner::new(device, Vec::new(), watchdog, 24 << 20, Default::default())
}

pub struct Lab<'a> {
    runner: &'a mut Runner,
    pub instance: &'a Instance,
    pub facts: KernelFacts,
    pub launches: usize,
    crashes: u32,
    hangs: u32,
    /// Group sizes for which the kernel does not build.
    unbuilt: Vec<u64>,
}

impl<'a> Lab<'a> {
    pub fn new(runner: &'a mut Runner, instance: &'a Instance, facts: KernelFacts) -> Self {
        Self { runner, instance, facts, launches: 0, crashes: 0, hangs: 0, unbuilt: Vec::new() }
    }

    pub fn device(&self) -> &Device {
        &self.runner.device
    }

    /// How many experiments have crashed or hung.
    pub fn failures(&self) -> u32 {
        self.crashes + self.hangs
    }

    /// Lets experiments go on, once there is a description to build on.
    pub fn forgive_crashes(&mut self) {
        self.crashes = 0;
    }

    pub fn is_gpu(&self) -> bool {
        self.device().kind == DeviceKind::Gpu
    }

    /// Whether the device and the kernel take groups of this size.
    pub fn allows(&self, wg: u64) -> bool {
        let own = self.facts.required_block.map_or(wg <= self.facts.max_wg, |it| it == [wg, 1, 1]);
        (own || self.instance.builds_with_wg())
            && wg <= self.device().max_wg
            && !self.unbuilt.contains(&wg)
    }

    /// Launches a description on each kind of input at each point, which all have one group size. `None`
    /// means that some launch could not be made, or failed.
    pub fn run(
        &mut self,
        description: &Description,
        points: &[Point],
        inputs: &[Data],
    ) -> Result<Option<Vec<Experiment>>> {
        let kernel = self.instance.kernel(points[0].shape.wg, self.device())?;
        self.run_on(&kernel, description, points, inputs)
    }

    pub fn run_on(
        &mut self,
        kernel: &Kernel,
        description: &Description,
        points: &[Point],
        inputs: &[Data],
    ) -> Result<Option<Vec<Experiment>>> {
        let prepare = |(&point, &input)| {
            let experiment = Experiment::new(description, point, input)?;
            let shares = self.instance.signature.shares;
            Some((experiment.launch(description, self.device(), shares)?, experiment))
        };
        let prepared: Option<(Vec<_>, Vec<_>)> = iproduct!(points, inputs).map(prepare).collect();
        let wg = points[0].shape.wg;
        let Some((launches, mut runs)) = prepared.filter(|_| self.allows(wg)) else {
            return Ok(None);
        };
        self.launches += runs.len();
        if self.launches > MAX_LAUNCHES {
            bail!(GaveUp(format!("they passed the limit of {MAX_LAUNCHES} launches")));
        }
        let failure = match self.runner.observe(kernel, launches)? {
            Ok(changes) => {
                runs.iter_mut().zip(changes).for_each(|(run, it)| run.record(description, it));
                return Ok(Some(runs));
            }
            Err(failure) => failure,
        };
        match failure.verdict {
            Verdict::Hang if self.is_gpu() => bail!(GpuTimeout(self.device().id.clone())),
            Verdict::Hang => self.hangs += 1,
            Verdict::BuildError | Verdict::Inconclusive => self.unbuilt.push(wg),
            _ => self.crashes += 1,
        }
        if self.crashes >= MAX_CRASHES || self.hangs >= MAX_CPU_HANGS {
            let cause = format!("too many ended in {}: {}", failure.label(), failure.detail());
            bail!(GaveUp(cause.trim_end_matches([':', ' ']).into()));
        }
        Ok(None)
    }

    /// The launches of a description at each point; none for a point whose launches failed.
    pub fn observe(
        &mut self,
        description: &Description,
        points: &[Point],
    ) -> Result<Vec<Vec<Experiment>>> {
        let mut all = Vec::new();
        for alike in points.chunk_by(|a, b| a.shape.wg == b.shape.wg) {
            let mut runs = self.run(description, alike, &TURNS)?.unwrap_or_default().into_iter();
            all.extend(alike.iter().map(|_| runs.by_ref().take(TURNS.len()).collect_vec()));
        }
        Ok(all)
    }

    pub fn score(&mut self, description: &Description, points: &[Point]) -> Result<Score> {
        let mean = |runs: Vec<Experiment>| {
            runs.iter().map(|run| marks(description, run)).sum::<u64>() / TURNS.len() as u64
        };
        Ok(Score(self.observe(description, points)?.into_iter().map(mean).collect()))
    }

    /// Whether a description explains the launches at all the points.
    pub fn confirms(&mut self, description: &Description, points: &[Point]) -> Result<bool> {
        Ok(self.score(description, points)?.is_perfect())
    }

    /// The first of some descriptions that explains them.
    pub fn first_confirmed(
        &mut self,
        candidates: impl IntoIterator<Item = Description>,
        points: &[Point],
    ) -> Result<Option<Description>> {
        for candidate in candidates {
            if self.confirms(&candidate, points)? {
                return Ok(Some(candidate));
            }
        }
        Ok(None)
    }

    /// Whether another kernel builds.
    pub fn builds(&mut self, kernel: &Kernel) -> Result<bool> {
        Ok(self.runner.inspect(kernel)?.is_ok())
    }
}
