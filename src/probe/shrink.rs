//! Shrinks a failing trial, through none that its bounds leave out.

use std::time::Instant;

use super::cause::{agrees, last_step};
use super::{Attempt, Bounds, Cause, Order, series};
use crate::model::outcome::Verdict;
use crate::model::trial::{Capacity, Fill, Soak, Trial, Tried};

/// A shrunk soak leaks this many times what is needed to tell, since a young process has
/// free heap that hides the first of it.
const LEAK_MARGIN: u64 = 8;

struct Shrinker<'a> {
    cause: &'a mut Cause,
    bounds: &'a Bounds<'a>,
    /// What is known already, from the search and from shrinking.
    known: Vec<(Trial, Verdict)>,
    deadline: Instant,
    attempt: Attempt<'a>,
}

impl Cause {
    /// `tried` is what the search saw on the device. No trial starts after `deadline`.
    pub fn shrink(
        &mut self,
        tried: &[Tried],
        bounds: &Bounds,
        deadline: Instant,
        attempt: Attempt,
    ) {
        if self.smallest.outcome.verdict == Verdict::Hang && bounds.shuns_hangs() {
            return;
        }
        let known = tried.iter().map(|it| (it.trial, it.outcome.verdict)).collect();
        let trial = self.smallest.trial;
        let mut shrinker = Shrinker { cause: self, bounds, known, deadline, attempt };
        match trial {
            Trial::Fill(fill) => shrinker.fill(fill),
            Trial::Soak(soak) => shrinker.soak(soak),
            Trial::Capacity(capacity) => shrinker.capacity(capacity),
        };
    }
}

/// The number strictly between two others that has the most trailing zeros.
fn roundest(low: u64, high: u64) -> u64 {
    let shift = (low ^ (high - 1)).ilog2();
    (high - 1) >> shift << shift
}

impl Shrinker<'_> {
    /// Adopts the trial if it fails as the cause does. `None` ends the shrinking.
    fn adopt(&mut self, trial: Trial) -> Option<bool> {
        if trial == self.cause.smallest.trial {
            return Some(true);
        }
        if self.passed(trial) || self.bounds.admit(&trial).is_err() {
            return Some(false);
        }
        if Instant::now() >= self.deadline {
            self.cause.remarks.push("Shrinking ran out of time.".into());
            return None;
        }
        let tried = (self.attempt)(Order::of(trial))?;
        self.known.push((trial, tried.outcome.verdict));
        if tried.outcome.verdict == Verdict::Hang && self.bounds.shuns_hangs() {
            self.cause.remarks.push(format!("Shrinking stopped, since {trial} hung the GPU."));
            return None;
        }
        let fails = self.cause.explains(&tried) && agrees(&self.cause.smallest, &tried);
        if fails {
            self.cause.smallest = tried;
        }
        Some(fails)
    }

    fn passed(&self, trial: Trial) -> bool {
        self.known.contains(&(trial, Verdict::Pass))
    }

    fn fill(&mut self, mut fill: Fill) -> Option<()> {
        let others = self.cause.failures.iter().filter_map(|trial| match trial {
            Trial::Fill(other) if other.end() < fill.end() => Some(*other),
            _ => None,
        });
        let shortest = others.min_by_key(Fill::end);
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
        let passing = self.known.iter().map(|known| known.0.size() / fill.pattern);
        let mut low = passing.filter(|&n| n < high && self.passed(sized(n))).max().unwrap_or(0);
        // Lengths go wrong at round numbers, so each of those is followed by its neighbour.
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
        self.cause.passes_at = self.passed(sized(low)).then_some(low * fill.pattern);
        Some(())
    }

    fn soak(&mut self, soak: Soak) -> Option<()> {
        let sized = |size| Trial::Soak(Soak { size, ..soak });
        if let Some((quantity, growth)) = series::leak(&self.cause.smallest.series) {
            let enough = (LEAK_MARGIN * series::least_growth(quantity)) as f64 / growth.per_launch;
            let size = (enough as u64 + 1).next_multiple_of(1000);
            return self.adopt(sized(size.min(soak.size))).map(drop);
        }
        let mut size = last_step(&self.cause.smallest).map_or(soak.size, |done| 2 * done) / 2;
        while size > 0 && self.adopt(sized(size.min(soak.size)))? {
            size /= 2;
        }
        Some(())
    }

    /// Stops at the first step that shows the fault.
    fn capacity(&mut self, capacity: Capacity) -> Option<()> {
        let smallest = &self.cause.smallest;
        let cliff = smallest.series.first().and_then(|series| series::cliff(&series.points, 0));
        let reached = cliff.map(|cliff| cliff.at).or(last_step(smallest)).unwrap_or(0);
        // One step past a cliff's first, so that noise cannot hide it.
        let size = capacity.steps().into_iter().find(|&step| step > reached)?;
        let size = size.next_multiple_of(512 * capacity.parts);
        self.adopt(Trial::Capacity(Capacity { size, ..capacity })).map(drop)
    }
}
