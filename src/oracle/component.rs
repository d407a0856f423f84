//! Tallies a whole input: element by element, or in a few steps from tables.

use std::ops::Range;
use std::sync::{Arc, LazyLock, RwLock};

use foldhash::HashMap;
use itertools::Itertools;
use rayon::prelude::*;

use super::tally::{Body, Tally, seen};
use crate::model::element::Scalar;
use crate::model::input::{Base, Comb, Input, PERIOD, Sequence};
use crate::model::operator::{Operator, Reduction};

/// Up to this length, walking a run costs less than fetching its table.
const SHORT: u64 = 12;
const PARALLEL: u64 = 1 << 14;
/// A table's shortest runs have two to this power elements.
const FINEST: u32 = 3;
/// A table takes about 28 KiB, and a search of one sum has about 200 for each of two pools at a time.
const MAX_TABLES: usize = 448;

/// One component of an input, with its partner in the second operand.
pub struct Component<'a> {
    reduction: &'a Reduction,
    streams: [&'a Sequence; 2],
    phase: u64,
}

type TableKey = (Operator, Scalar, Scalar, [Base; 2]);
static TABLES: LazyLock<RwLock<HashMap<TableKey, Arc<Table>>>> = LazyLock::new(RwLock::default);

impl<'a> Component<'a> {
    pub fn new(reduction: &'a Reduction, input: &'a Input, line: u64, lane: usize) -> Self {
        let partner = lane + (reduction.op.operands() - 1) * usize::from(reduction.element.lanes);
        Self {
            reduction,
            streams: [lane, partner].map(|number| input.sequence(line, number)),
            phase: input.phase,
        }
    }

    fn element(&self, index: u64) -> Tally {
        let at = |stream: &Sequence| stream.at(self.reduction.element.scalar, self.phase, index);
        let partner = if self.reduction.op.operands() == 2 { at(self.streams[1]) } else { 0 };
        Tally::of(self.reduction, at(self.streams[0]), partner)
    }

    fn join(&self, parts: impl IntoIterator<Item = Tally>) -> Tally {
        parts
            .into_iter()
            .reduce(|all, next| all.then(&next, self.reduction))
            .unwrap_or(Tally::EMPTY)
    }

    /// Tallies every element, one by one. Tests hold [`extend`](Self::extend) to this.
    pub fn walk(&self, range: Range<u64>) -> Tally {
        if range.end - range.start < PARALLEL {
            return self.join(range.map(|index| self.element(index)));
        }
        let elements = range.into_par_iter().map(|index| self.element(index));
        elements.reduce(|| Tally::EMPTY, |all, next| all.then(&next, self.reduction))
    }

    /// Lengthens the tally of the line's start to `size` elements, at a cost that
    /// grows with the planted elements but not with the size.
    pub fn extend(&self, mut all: Tally, size: u64) -> Tally {
        let (done, mut flat) = (all.len, None);
        let [first, second] = self.streams.map(|stream| {
            let plants = stream.plants(size);
            plants[plants.partition_point(|plant| plant.0 < done)..].iter().map(|plant| plant.0)
        });
        for at in first.merge(second).dedup().chain([size]) {
            if all.len < at {
                all = all.then(&self.unplanted(all.len..at, &mut flat), self.reduction);
            }
            if at < size {
                all = all.then(&self.element(at), self.reduction);
            }
        }
        all
    }

    /// `flat` keeps the tally of one element of a constant base.
    fn unplanted(&self, range: Range<u64>, flat: &mut Option<Tally>) -> Tally {
        let (reduction, len) = (self.reduction, range.end - range.start);
        match self.streams.map(|stream| &stream.base) {
            [Base::Flat(a), Base::Flat(b)] => {
                flat.get_or_insert_with(|| Tally::of(reduction, *a, *b)).repeat(len, reduction)
            }
            _ if len <= SHORT => self.walk(range),
            [Base::Flat(_) | Base::Noise(_), Base::Flat(_) | Base::Noise(_)] => {
                self.periodic(range)
            }
            [Base::Comb(comb), Base::Comb(other)] if comb == other => {
                self.combed(comb, [comb.rest, comb.tooth], range)
            }
            [Base::Comb(comb), Base::Flat(partner)] => self.combed(comb, [*partner; 2], range),
            [Base::Ramp { start: 1, step: 1 }, _]
                if reduction.has_ramp_formula() && reduction.acc == reduction.element =>
            {
                // Kernels that compute their input from the index get this, and it is far too long to walk.
                let triangle = |n: u64| (u128::from(n) * u128::from(n + 1) / 2) as u64;
                let body = Body::Word(triangle(range.end).wrapping_sub(triangle(range.start)));
                let seen = seen::POSITIVE | if range.end >= 128 { seen::WIDE } else { 0 };
                Tally { len, terms: len, seen, nans: None, body }
            }
            _ => self.walk(range),
        }
    }

    fn combed(&self, comb: &Comb, partners: [u64; 2], range: Range<u64>) -> Tally {
        let rest = Tally::of(self.reduction, comb.rest, partners[0]);
        let tooth = Tally::of(self.reduction, comb.tooth, partners[1]);
        let gap = |len| rest.repeat(len, self.reduction);
        let (skipped, reached) = (comb.teeth_before(range.start), comb.teeth_before(range.end));
        if skipped == reached {
            return gap(range.end - range.start);
        }
        let [first, last] = [skipped, reached - 1].map(|number| comb.first + number * comb.step);
        let unit = self.join([tooth.clone(), gap((comb.step - 1).min(last - first))]);
        let middle = unit.repeat(reached - skipped - 1, self.reduction);
        self.join([gap(first - range.start), middle, tooth, gap(range.end - last - 1)])
    }

    fn periodic(&self, range: Range<u64>) -> Tally {
        let table = self.table();
        let start = (self.phase + range.start) % PERIOD;
        let end = start + (range.end - range.start);
        if end <= PERIOD {
            return self.query(&table.levels, start..end);
        }
        self.join([
            self.query(&table.levels, start..PERIOD),
            table.whole.repeat(end / PERIOD - 1, self.reduction),
            self.query(&table.levels, 0..end % PERIOD),
        ])
    }

    /// The tally of the bases at one place in their period.
    fn leaf(&self, place: u64) -> Tally {
        let at = |stream: &Sequence| stream.base_at(self.reduction.element.scalar, 0, place);
        let partner = if self.reduction.op.operands() == 2 { at(self.streams[1]) } else { 0 };
        Tally::of(self.reduction, at(self.streams[0]), partner)
    }

    fn query(&self, levels: &[Vec<Tally>], mut places: Range<u64>) -> Tally {
        let mut all = Tally::EMPTY;
        while places.start < places.end {
            let level = places.start.trailing_zeros().min((places.end - places.start).ilog2());
            if level < FINEST {
                all = all.then(&self.leaf(places.start), self.reduction);
                places.start += 1;
            } else {
                let run = &levels[(level - FINEST) as usize][(places.start >> level) as usize];
                all = all.then(run, self.reduction);
                places.start += 1 << level;
            }
        }
        all
    }

    fn build_table(&self) -> Table {
        let run = |at: u64| self.join((at << FINEST..(at + 1) << FINEST).map(|at| self.leaf(at)));
        let pair = |level: &Vec<Tally>| {
            let pairs = level.chunks_exact(2).map(|pair| pair[0].then(&pair[1], self.reduction));
            (level.len() > 1).then(|| pairs.collect())
        };
        let finest = (0..PERIOD >> FINEST).map(run).collect();
        let levels = std::iter::successors(Some(finest), pair).collect_vec();
        Table { whole: self.query(&levels, 0..PERIOD), levels }
    }

    fn table(&self) -> Arc<Table> {
        let Reduction { op, element, acc, .. } = *self.reduction;
        let key = (op, element.scalar, acc.scalar, self.streams.map(|stream| stream.base.clone()));
        if let Some(table) = TABLES.read().expect("no panic while locked").get(&key) {
            return table.clone();
        }
        let table = Arc::new(self.build_table());
        // How NaN is tallied depends on the target's policy, which the key leaves out.
        if table.whole.nans.is_none() {
            let mut tables = TABLES.write().expect("no panic while locked");
            let dropped = (tables.len() >= MAX_TABLES).then(|| std::mem::take(&mut *tables));
            tables.insert(key, table.clone());
            // Freeing takes milliseconds, which other threads should not wait for.
            drop((tables, dropped));
        }
        table
    }
}

/// The tallies of one period, in aligned runs whose length doubles from level to level.
struct Table {
    levels: Vec<Vec<Tally>>,
    whole: Tally,
}
