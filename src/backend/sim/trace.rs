//! Notes which way each branch of a traced job goes, and how near each comparison comes to flipping.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use itertools::Itertools;

use crate::model::trace::Trace;

/// A launch's place in its job, and a step's in its kernel.
type Site = (u32, u32);

/// Farther apart than this, two operands are no extents.
const FAR: i64 = 1 << 24;

#[derive(Default)]
pub struct Notes {
    /// Whether any lane has taken each guarded step, and whether any has not.
    branches: BTreeMap<Site, [bool; 2]>,
    /// The same for the result of each comparison, and the least distance between its operands.
    comparisons: BTreeMap<Site, ([bool; 2], i64)>,
}

impl Notes {
    pub fn branch(&mut self, site: Site, [taken, passed]: [bool; 2]) {
        let ways = self.branches.entry(site).or_default();
        *ways = [ways[0] | taken, ways[1] | passed];
    }

    pub fn comparison(&mut self, site: Site, bits: u32, [a, b]: [u64; 2], holds: bool) {
        let distance = (b.wrapping_sub(a) << (64 - bits)) as i64 >> (64 - bits);
        let (ways, least) = self.comparisons.entry(site).or_insert(([false; 2], FAR));
        ways[usize::from(holds)] = true;
        *least = distance.saturating_abs().min(*least);
    }

    /// A comparison that has become a select is a branch too.
    pub fn trace(self) -> Trace {
        let results = self.comparisons.iter().map(|(site, (ways, _))| (site, ways)).collect_vec();
        let path = FixedState::default().hash_one((&self.branches, results));
        let constant = self
            .comparisons
            .values()
            .filter(|(ways, least)| ways[0] != ways[1] && (1..FAR).contains(least));
        Trace { path, distances: constant.map(|it| it.1).unique().collect() }
    }
}
