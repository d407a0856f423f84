//! Has the results of a batch judged, in parallel where that pays.

use std::ops::Range;

use rayon::prelude::*;

use crate::backend::Judge;
use crate::backend::layout::Wanted;
use crate::model::outcome::Outcome;

/// Judging fewer jobs and bytes than these is quicker than waking other threads.
const PARALLEL_JOBS: usize = 512;
const PARALLEL_BYTES: u64 = 1 << 20;

/// What is needed to judge the jobs of a batch.
pub struct Judged<'a> {
    pub numbers: &'a [usize],
    pub results: Vec<Wanted>,
    pub judge: Judge<'a>,
}

impl Judged<'_> {
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.results.iter().flat_map(|wanted| wanted.ranges.iter().cloned())
    }

    /// Judges the jobs that have no failure yet.
    pub fn outcomes<'b>(
        &self,
        failures: Vec<Option<Outcome>>,
        find: impl Fn(Range<u64>) -> &'b [u8] + Sync,
    ) -> Vec<Outcome> {
        let outcome = |(place, failure): (usize, Option<Outcome>)| {
            failure.unwrap_or_else(|| {
                self.results[place]
                    .judge(&find, |results| (self.judge)(self.numbers[place], results))
            })
        };
        let bytes: u64 = self.ranges().map(|range| range.end - range.start).sum();
        if failures.len() >= PARALLEL_JOBS || (failures.len() > 1 && bytes >= PARALLEL_BYTES) {
            failures.into_par_iter().enumerate().map(outcome).collect()
        } else {
            failures.into_iter().enumerate().map(outcome).collect()
        }
    }
}
