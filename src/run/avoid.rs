//! Skips cases that are like those that crashed or hung a worker, since each restart takes long.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use itertools::Itertools;

use crate::model::case::Case;
use crate::model::shape::Shape;

const FEATURES: usize = 40;
const REMEMBERED: usize = 2048;
/// About how many seconds crashes and hangs may cost before any case is skipped.
const TOLERATED: f64 = 3.0;

/// Classes that a case belongs to, the broadest first.
type Features = [u64; FEATURES];

fn features(case: &Case) -> Features {
    let Case { shape: Shape { size, wg, .. }, offset, variant, .. } = case;
    let (size, wg) = (*size, (*wg).max(1));
    let (shape, lines) = (case.shape, case.shape.lines());
    // For one array, the features of `size` already say how large it is.
    let bulk = if shape.form.has_lines() { shape.bulk() } else { 0 };
    let hash = foldhash::fast::FixedState::default();
    let flags = [
        wg.is_power_of_two(),
        wg % 2 == 0,
        wg % 32 == 0,
        wg > 32,
        wg > 256,
        wg > 1024,
        size % wg == 0,
        size > wg,
        size % 2 == 0,
        size % 4 == 0,
        // Only these have room for a vector load.
        size >= 4,
        size > 1 << 4,
        size > 1 << 10,
        size > 1 << 16,
        *offset == 0,
        offset % 2 == 0,
        offset % 4 == 0,
        offset % 16 == 0,
        variant.optimise,
        variant.specialise,
        lines > 1,
        lines > 1 << 15,
        lines % wg == 0 && lines > 1,
        shape.inner > 1,
        shape.is_padded(),
        bulk > 1 << 29,
        bulk > 1 << 31,
        bulk > 1 << 32,
    ];
    let values = [
        hash.hash_one(variant.element),
        hash.hash_one(variant.op),
        hash.hash_one((variant.memory, variant.standard)),
        hash.hash_one(&variant.params),
        wg.ilog2().into(),
        (size + 1).ilog2().into(),
        (lines + 1).ilog2().into(),
        (bulk + 1).ilog2().into(),
        size % wg,
        wg,
        size,
        lines,
    ];
    flags.map(u64::from).into_iter().chain(values).collect_array().expect("as many as FEATURES")
}

/// What some cases that killed their worker have in common.
struct Cluster {
    /// The places and values of the features that they share.
    shared: Vec<(usize, u64)>,
    deaths: u32,
    /// A few of those features that no surviving case has together. A case that has them is skipped.
    sign: Vec<(usize, u64)>,
    matches: u64,
}

fn has(features: &Features, wanted: &[(usize, u64)]) -> bool {
    wanted.iter().all(|&(place, value)| features[place] == value)
}

/// What one target's cases have done to workers on one device. It learns from verdicts alone, never
/// from a clock, so the same cases are skipped on every run.
#[derive(Default)]
pub struct Avoid {
    clusters: Vec<Cluster>,
    survivors: VecDeque<Features>,
    cost: f64,
    /// Whether it lasts for one round only, so that the next round starts to learn anew.
    brief: bool,
}

impl Avoid {
    pub fn for_one_round() -> Self {
        Self { brief: true, ..Self::default() }
    }

    /// Whether the rest of the round should be given up.
    pub fn has_had_enough(&self) -> bool {
        self.brief && self.cost > 1.3 * TOLERATED
    }

    fn is_safe(&self, wanted: &[(usize, u64)]) -> bool {
        self.survivors.iter().any(|survivor| has(survivor, wanted))
    }

    fn sign(&self, shared: &[(usize, u64)]) -> Vec<(usize, u64)> {
        // With few survivors, any one feature would look deadly.
        let lengths = if self.survivors.len() < 32 { 0..0 } else { 1..3 };
        let mut subsets = lengths.flat_map(|length| shared.iter().copied().combinations(length));
        subsets.find(|subset| !self.is_safe(subset)).unwrap_or_else(|| shared.to_vec())
    }

    /// Notes a case that crashed or hung its worker, which cost about this many seconds.
    pub fn died(&mut self, case: &Case, seconds: f64) {
        self.cost += seconds;
        let own = features(case);
        let agrees = |&(place, value): &(usize, u64)| own[place] == value;
        let common = |it: &Cluster| it.shared.iter().copied().filter(agrees).collect_vec();
        let joined =
            self.clusters.iter().map(common).enumerate().find(|(_, shared)| !self.is_safe(shared));
        let (deaths, shared) = match joined {
            Some((place, shared)) => (self.clusters.remove(place).deaths + 1, shared),
            None => (1, own.into_iter().enumerate().collect()),
        };
        self.clusters.truncate(63);
        self.clusters.insert(0, Cluster { sign: self.sign(&shared), shared, deaths, matches: 0 });
    }

    pub fn survived<'a>(&mut self, cases: impl Iterator<Item = &'a Case>) {
        // Until something dies, a sample is enough.
        for own in cases.take(if self.clusters.is_empty() { 32 } else { usize::MAX }).map(features)
        {
            self.survivors.truncate(REMEMBERED - 1);
            self.survivors.push_front(own);
            self.clusters.retain(|cluster| !has(&own, &cluster.shared));
            for place in 0..self.clusters.len() {
                if has(&own, &self.clusters[place].sign) {
                    self.clusters[place].sign = self.sign(&self.clusters[place].shared);
                }
            }
        }
    }

    /// Whether to skip a case. Ever fewer are let through, in case the features mislead.
    pub fn skips(&mut self, case: &Case) -> bool {
        if self.cost < TOLERATED {
            return false;
        }
        let own = features(case);
        let cluster =
            self.clusters.iter_mut().find(|cluster| cluster.deaths > 1 && has(&own, &cluster.sign));
        cluster.is_some_and(|cluster| {
            cluster.matches += 1;
            !(cluster.matches >= 256
                && cluster.matches.is_power_of_two()
                && cluster.matches.ilog2() % 3 == 2)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generate::Search;
    use crate::model::api::Api;
    use crate::model::device::Device;

    #[test]
    fn deadly_cases_are_soon_skipped_and_most_others_still_run() {
        let targets = [crate::spec::load("faulty/cuda/misaligned").unwrap().into()];
        let device = Device::nominal(Api::Cuda);
        let faults: [fn(&Case) -> bool; 3] = [
            |case| case.offset % 4 != 0 && case.shape.size >= 4,
            |case| case.shape.wg > 32 && case.shape.wg % 32 != 0,
            |case| case.shape.size % case.shape.wg == 1,
        ];
        for deadly in faults {
            let (mut avoid, mut deaths, mut safe, mut ran) = (Avoid::default(), 0, 0, 0);
            let search = Search::new(&targets, &device, &Default::default(), 1, Some(5000));
            for case in search.flat_map(|round| round.cases) {
                safe += usize::from(!deadly(&case));
                if avoid.skips(&case) {
                    continue;
                } else if deadly(&case) {
                    deaths += 1;
                    avoid.died(&case, 0.4);
                } else {
                    ran += 1;
                    avoid.survived([&case].into_iter());
                }
            }
            assert!(deaths < 40 && 2 * ran > safe, "{deaths} deaths; {ran} of {safe} ran");
        }
    }
}
