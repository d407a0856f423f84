//! Shrinks a failing trial, without trying any that the user's flags or the device rule out.

use std::time::{Duration, Instant};

use itertools::Itertools;

use super::confirm::{RunTrial, TRIES, agrees, finding_id, last_step};
use super::explain::explain;
use crate::model::finding::{Finding, Test};
use crate::model::outcome::Verdict;
use crate::model::trial::{Capacity, Fill, Soak, Trial, Tried};
use crate::probe::{Bounds, Order, series};

/// No trial starts once shrinking has taken this long. The finding's id does not depend on it.
const SHRINK_TIME: Duration = Duration::from_secs(45);

/// A shrunk soak leaks this many times what is needed to tell, since a young process has
/// free heap that hides the first of it.
const LEAK_MARGIN: u64 = 8;

/// Experiments on a probe's confirmed finding, once the search on its device has ended.
pub struct TrialStudy<'a> {
    finding: Finding,
    smallest: Tried,
    /// The search's trials that failed in this way.
    failures: Vec<Trial>,
    /// The trials that passed, in the search or in shrinking.
    passes: Vec<Trial>,
    bounds: &'a Bounds<'a>,
    deadline: Instant,
    run: RunTrial<'a>,
}

/// The number strictly between two others that has the most trailing zeros.
fn roundest(low: u64, high: u64) -> u64 {
    let shift = (low ^ (high - 1)).ilog2();
    (high - 1) >> shift << shift
}

impl<'a> TrialStudy<'a> {
    /// `seen` is what the search saw on the device.
    pub fn new(finding: Finding, seen: &[Tried], bounds: &'a Bounds, run: RunTrial<'a>) -> Self {
        let failed = seen.iter().filter(|it| finding_id(it) == finding.id);
        let passed = seen.iter().filter(|it| it.outcome.verdict == Verdict::Pass);
        let (failures, passes) =
            (failed.map(|it| it.trial).collect(), passed.map(|it| it.trial).collect());
        let smallest = finding.tried().expect("a probe's finding");
        let deadline = Instant::now() + SHRINK_TIME;
        Self { finding, smallest, failures, passes, bounds, deadline, run }
    }

    pub fn shrink(&mut self) {
        match self.smallest.trial {
            _ if self.smallest.outcome.verdict == Verdict::Hang && self.bounds.avoids_hangs() => {
                None
            }
            Trial::Fill(fill) => self.fill(fill),
            Trial::Soak(soak) => self.soak(soak),
            Trial::Capacity(capacity) => self.capacity(capacity),
        };
    }

    /// A guard absorbs the overrun that would crash a real program, so this takes the guard away.
    /// Returns the trial that crashed, which now stands for the finding.
    pub fn try_without_guard(&mut self) -> Option<Tried> {
        let Tried { trial: guarded, outcome, .. } = self.smallest.clone();
        let all = [&guarded].into_iter().chain(&self.failures).unique().filter_map(Trial::fill);
        let tight = all.map(|fill| Trial::Fill(Fill { tight: true, ..fill }));
        let tight =
            tight.filter(|it| outcome.verdict == Verdict::Overrun && self.bounds.admit(it).is_ok());
        let mut crash =
            |trial| (self.run)(Order::of(trial)).filter(|it| it.outcome.verdict == Verdict::Crash);
        let crashed =
            tight.take(TRIES as usize).find_map(|it| crash(it).and_then(|_| crash(it)))?;
        self.finding.explanation.push(format!(
            "It crashes where the allocation ends with the fill, and overruns where a guard follows: {}.",
            outcome.detail()
        ));
        self.failures.extend((!self.failures.contains(&guarded)).then_some(guarded));
        (self.smallest, self.finding.hits, self.finding.tries) = (crashed.clone(), 2, 2);
        Some(crashed)
    }

    pub fn finding(mut self) -> Finding {
        explain(&mut self.finding, &self.smallest, &self.failures, &self.passes);
        let (Tried { trial, outcome, series, .. }, failures) =
            (self.smallest, self.failures.len() as u64);
        Finding { test: Test::Probe(trial), outcome, series, failures, ..self.finding }
    }

    /// Adopts the trial if it fails as the finding does. `None` ends the shrinking.
    fn adopt(&mut self, trial: Trial) -> Option<bool> {
        if trial == self.smallest.trial {
            return Some(true);
        }
        if self.passes.contains(&trial) || self.bounds.admit(&trial).is_err() {
            return Some(false);
        }
        if Instant::now() >= self.deadline {
            self.finding.explanation.push("Shrinking ran out of time.".into());
            return None;
        }
        let tried = (self.run)(Order::of(trial))?;
        self.passes.extend((tried.outcome.verdict == Verdict::Pass).then_some(trial));
        if tried.outcome.verdict == Verdict::Hang && self.bounds.avoids_hangs() {
            self.finding
                .explanation
                .push(format!("Shrinking stopped, since {trial} hung the GPU."));
            return None;
        }
        let fails = agrees(&self.smallest, &tried);
        if fails {
            self.smallest = tried;
        }
        Some(fails)
    }

    fn fill(&mut self, mut fill: Fill) -> Option<()> {
        let shorter =
            self.failures.iter().filter_map(Trial::fill).filter(|it| it.end() < fill.end());
        let shortest = shorter.min_by_key(Fill::end);
        let steps: [&dyn Fn(Fill) -> Fill; 4] = [
            &|fill| shortest.unwrap_or(fill),
            &|fill| Fill { offset: 0, ..fill },
            &|fill| Fill { zero: false, ..fill },
            &|fill| Fill { pattern: 1, ..fill },
        ];
        for step in steps {
            if self.adopt(Trial::Fill(step(fill)))? {
                fill = step(fill);
            }
        }
        let sized = |count: u64| Trial::Fill(Fill { size: count * fill.pattern, ..fill });
        let mut high = fill.size / fill.pattern;
        let passing = self.passes.iter().map(|trial| trial.size() / fill.pattern);
        let mut low =
            passing.filter(|&n| n < high && self.passes.contains(&sized(n))).max().unwrap_or(0);
        // A fault tends to start at a round length, so each of those is followed by its neighbour.
        let mut neighbour = Some(high - 1).filter(|_| high.trailing_zeros() >= 16);
        while high - low > 1 {
            let round = neighbour.is_none();
            let count = neighbour.take().unwrap_or_else(|| roundest(low, high));
            let fails = self.adopt(sized(count))?;
            *(if fails { &mut high } else { &mut low }) = count;
            if round && count.trailing_zeros() >= 26.min(count.ilog2()) {
                neighbour = Some(if fails { count - 1 } else { count + 1 });
            }
        }
        Some(())
    }

    fn soak(&mut self, soak: Soak) -> Option<()> {
        let sized = |size| Trial::Soak(Soak { size, ..soak });
        if let Some((quantity, growth)) = series::leak(&self.smallest.series) {
            let enough = (LEAK_MARGIN * series::least_growth(quantity)) as f64 / growth.per_launch;
            let size = (enough as u64 + 1).next_multiple_of(1000);
            return self.adopt(sized(size.min(soak.size))).map(drop);
        }
        let mut size = last_step(&self.smallest).map_or(soak.size, |done| 2 * done) / 2;
        while size > 0 && self.adopt(sized(size.min(soak.size)))? {
            size /= 2;
        }
        Some(())
    }

    /// Stops at the first step that shows the fault.
    fn capacity(&mut self, capacity: Capacity) -> Option<()> {
        let smallest = &self.smallest;
        let cliff = smallest.series.first().and_then(|series| series::cliff(&series.points, 0));
        let reached = cliff.map(|cliff| cliff.at).or(last_step(smallest)).unwrap_or(0);
        // One step past a cliff's first, so that noise cannot hide it.
        let size = capacity.steps().into_iter().find(|&step| step > reached)?;
        let size = size.next_multiple_of(512 * capacity.parts);
        self.adopt(Trial::Capacity(Capacity { size, ..capacity })).map(drop)
    }
}
