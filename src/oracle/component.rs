//! Tallies a whole input: element by element, or in a few steps from tables.

use std::ops::Range;
use std::sync::{Arc, LazyLock, RwLock};

use foldhash::HashMap;
use itertools::Itertools;

use super::tally::{Body, Tally, seen};
use crate::model::element::{Bits, Scalar};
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
        let pattern = input.pattern(line);
        let stream = |number| pattern.get(number).unwrap_or_else(|| input.sequence(line, number));
        let partner = lane + (reduction.op.operands() - 1) * usize::from(reduction.element.lanes);
        Self { reduction, streams: [stream(lane), stream(partner)], phase: input.phase }
    }

    /// The elements of both operands that `at` picks.
    #[inline]
    fn pair(&self, at: impl Fn(&Sequence) -> Bits) -> [Bits; 2] {
        let has_partner = self.reduction.op.operands() == 2;
        [at(self.streams[0]), if has_partner { at(self.streams[1]) } else { 0 }]
    }

    fn element(&self, index: u64) -> [Bits; 2] {
        self.pair(|stream| stream.at(self.reduction.element.scalar, self.phase, index))
    }

    /// The bases at one place in their period.
    fn leaf(&self, place: u64) -> [Bits; 2] {
        self.pair(|stream| stream.base_at(self.reduction.element.scalar, 0, place))
    }

    /// Appends `count` copies of an element. Its tally is never stored, since both calls are inlined.
    #[inline(never)]
    fn push(&self, all: &mut Tally, [a, b]: [Bits; 2], count: u64) {
        all.append(&Tally::of(self.reduction, a, b), count, self.reduction);
    }

    #[inline(never)]
    fn append(&self, all: &mut Tally, next: &Tally, count: u64) {
        all.append(next, count, self.reduction);
    }

    /// Appends every element, one by one. Tests hold [`extend`](Self::extend) to this.
    pub fn walk(&self, all: &mut Tally, range: Range<u64>) {
        let len = range.end - range.start;
        if len < PARALLEL {
            return range.for_each(|index| self.push(all, self.element(index), 1));
        }
        let (middle, mut later) = (range.start + len / 2, Tally::EMPTY);
        rayon::join(
            || self.walk(all, range.start..middle),
            || self.walk(&mut later, middle..range.end),
        );
        self.append(all, &later, 1);
    }

    /// Lengthens the tally of the line's start to `size` elements, at a cost that
    /// grows with the planted elements but not with the size.
    pub fn extend(&self, all: &mut Tally, size: u64) {
        let done = all.len;
        let planted = |stream: &'a Sequence| {
            let plants = stream.plants(size);
            &plants[plants.partition_point(|plant| plant.0 < done)..]
        };
        let first = planted(self.streams[0]);
        let second = if self.reduction.op.operands() == 2 { planted(self.streams[1]) } else { &[] };
        for &(at, _) in first.iter().merge(second) {
            if all.len <= at {
                self.unplanted(all, at);
                self.push(all, self.element(at), 1);
            }
        }
        self.unplanted(all, size);
    }

    /// Lengthens a tally to `end` elements, over a stretch where none is planted.
    fn unplanted(&self, all: &mut Tally, end: u64) {
        let (reduction, range, len) = (self.reduction, all.len..end, end - all.len);
        match [&self.streams[0].base, &self.streams[1].base] {
            _ if len == 0 => {}
            [Base::Flat(a), Base::Flat(b)] => self.push(all, [*a, *b], len),
            _ if len <= SHORT => self.walk(all, range),
            [Base::Flat(_) | Base::Noise(_), Base::Flat(_) | Base::Noise(_)] => {
                self.periodic(all, range)
            }
            [Base::Comb(comb), Base::Comb(other)] if comb == other => {
                self.combed(all, comb, [comb.rest, comb.tooth], range)
            }
            [Base::Comb(comb), Base::Flat(partner)] => self.combed(all, comb, [*partner; 2], range),
            [Base::Ramp { start: 1, step: 1 }, _]
                if reduction.has_ramp_formula() && reduction.acc == reduction.element =>
            {
                // Kernels that compute their input from the index get this, and it is far too long to walk.
                let triangle = |n: u64| (u128::from(n) * u128::from(n + 1) / 2) as u64;
                let body = Body::Word(triangle(range.end).wrapping_sub(triangle(range.start)));
                let seen = seen::POSITIVE | if range.end >= 128 { seen::WIDE } else { 0 };
                self.append(all, &Tally { len, terms: len, seen, nans: None, body }, 1);
            }
            _ => self.walk(all, range),
        }
    }

    fn combed(&self, all: &mut Tally, comb: &Comb, partners: [u64; 2], range: Range<u64>) {
        let (rest, tooth) = ([comb.rest, partners[0]], [comb.tooth, partners[1]]);
        let (skipped, reached) = (comb.teeth_before(range.start), comb.teeth_before(range.end));
        if skipped < reached {
            self.push(all, rest, comb.first + skipped * comb.step - range.start);
            if skipped + 1 < reached {
                let mut unit = Tally::EMPTY;
                self.push(&mut unit, tooth, 1);
                self.push(&mut unit, rest, comb.step - 1);
                self.append(all, &unit, reached - skipped - 1);
            }
            self.push(all, tooth, 1);
        }
        self.push(all, rest, range.end - all.len);
    }

    fn periodic(&self, all: &mut Tally, range: Range<u64>) {
        let table = self.table();
        let start = (self.phase + range.start) % PERIOD;
        let end = start + (range.end - range.start);
        self.query(all, &table.levels, start..end.min(PERIOD));
        if end > PERIOD {
            self.append(all, &table.whole, end / PERIOD - 1);
            self.query(all, &table.levels, 0..end % PERIOD);
        }
    }

    fn query(&self, all: &mut Tally, levels: &[Vec<Tally>], mut places: Range<u64>) {
        while places.start < places.end {
            let level = places.start.trailing_zeros().min((places.end - places.start).ilog2());
            if level < FINEST {
                self.push(all, self.leaf(places.start), 1);
                places.start += 1;
            } else {
                let run = &levels[(level - FINEST) as usize][(places.start >> level) as usize];
                self.append(all, run, 1);
                places.start += 1 << level;
            }
        }
    }

    fn build_table(&self) -> Table {
        let run = |at: u64| {
            let mut all = Tally::EMPTY;
            (at << FINEST..(at + 1) << FINEST).for_each(|at| self.push(&mut all, self.leaf(at), 1));
            all
        };
        let join = |pair: &[Tally]| {
            let mut all = pair[0].clone();
            self.append(&mut all, &pair[1], 1);
            all
        };
        let halve = |level: &Vec<Tally>| {
            (level.len() > 1).then(|| level.chunks_exact(2).map(join).collect())
        };
        let finest = (0..PERIOD >> FINEST).map(run).collect();
        let (levels, mut whole) =
            (std::iter::successors(Some(finest), halve).collect_vec(), Tally::EMPTY);
        self.query(&mut whole, &levels, 0..PERIOD);
        Table { levels, whole }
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
