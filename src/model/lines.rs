//! The lines of a case, as a few sets of equal ones, and the cells of memory that they take.

use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::element::Bits;
use super::input::Input;
use super::shape::Shape;

/// `runs` runs of `len` cells each. With m = `first + n * every`, cell i of run n is at
/// `at + m / wrap * outer + m % wrap * across + i * stride`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lattice {
    pub at: u64,
    pub runs: u64,
    pub first: u64,
    pub every: u64,
    pub wrap: u64,
    pub outer: u64,
    pub across: u64,
    pub len: u64,
    pub stride: u64,
}

impl Lattice {
    /// One run of adjacent cells.
    pub fn run(at: u64, len: u64) -> Self {
        Self { at, runs: 1, first: 0, every: 1, wrap: 1, outer: 0, across: 0, len, stride: 1 }
    }

    /// Where run `n` starts.
    #[inline]
    pub fn start(&self, n: u64) -> u64 {
        let m = self.first + n * self.every;
        match self.wrap {
            1 => self.at + m * self.outer,
            wrap => self.at + m / wrap * self.outer + m % wrap * self.across,
        }
    }

    pub fn count(&self) -> u64 {
        self.runs * self.len
    }

    /// Of each run, `len` cells that are `apart` cells apart, from cell `from` on.
    pub fn part(self, from: u64, len: u64, apart: u64) -> Self {
        Self { at: self.at + from * self.stride, len, stride: self.stride * apart, ..self }
    }

    /// The same cells as bytes, if each takes `width` and cell 0 is at `origin`.
    pub fn in_bytes(self, origin: u64, width: u64) -> Self {
        let [outer, across, stride] = [self.outer, self.across, self.stride].map(|n| n * width);
        Self { at: origin + self.at * width, outer, across, stride, ..self }
    }

    /// The padding of a buffer with this layout.
    pub fn gaps(layout: &Shape) -> impl Iterator<Item = Self> + use<> {
        let (rows, outer) = (layout.rows, layout.pitch());
        let after_rows =
            Self { runs: rows, outer, ..Self::run(outer - layout.pitch_gap, layout.pitch_gap) };
        let after_steps = Self {
            runs: rows * layout.size,
            wrap: layout.size.max(1),
            outer,
            across: layout.step(),
            ..Self::run(layout.inner, layout.step_gap)
        };
        [after_rows, after_steps].into_iter().filter(|gaps| gaps.count() > 0)
    }
}

/// `count` lines, `every` apart from line `first` on, that hold the same `len` values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LineSet {
    pub first: u64,
    pub every: u64,
    pub count: u64,
    pub len: u64,
    /// Where the first of them starts, if they are segments.
    pub offset: u64,
}

impl LineSet {
    /// The set's cells in a buffer that has `width` cells for each line, side by side.
    pub fn side_by_side(&self, width: u64) -> Lattice {
        let Self { first, every, count, .. } = *self;
        Lattice { runs: count, first, every, outer: width, ..Lattice::run(0, width) }
    }
}

/// All lines of a case.
#[derive(Clone, Debug, PartialEq)]
pub struct Lines {
    /// First the sets whose lines alternate. Segments have up to two more: the segment that holds
    /// the remaining elements, and the empty ones after it.
    pub sets: SmallVec<[LineSet; 1]>,
    /// How many sets alternate.
    turns: usize,
    /// The lines of those sets.
    regular: u64,
    /// For segments, the number of elements after which their lengths repeat.
    pub cycle: u64,
}

impl Lines {
    pub fn new(shape: &Shape, input: &Input) -> Self {
        if shape.form.is_ragged() {
            return Self::segments(shape, input);
        }
        let (regular, every) = (shape.lines(), input.patterns as u64);
        let set = |first| LineSet {
            first,
            every,
            count: (regular - first).div_ceil(every),
            len: shape.size,
            offset: 0,
        };
        let sets: SmallVec<_> = (0..every.min(regular)).map(set).collect();
        Self { turns: sets.len(), sets, regular, cycle: 0 }
    }

    fn segments(&Shape { size, rows, .. }: &Shape, input: &Input) -> Self {
        let even = [(size / rows.max(1)).max(1)];
        let cuts = if input.cuts.is_empty() { &even[..] } else { &input.cuts };
        let mut periods = (1..).map(|times| times * cuts.len());
        let every = periods.find(|n| n % input.patterns == 0).expect("a common multiple") as u64;
        let lengths = || cuts.iter().cycle().take(every as usize).copied();
        let ends = lengths().scan(0, |end, len| {
            *end += len;
            Some(*end)
        });
        let ends = ends.collect_vec();
        let cycle = ends[ends.len() - 1];
        let fitting = match size.checked_div(cycle) {
            Some(turns) => turns * every + ends.partition_point(|&end| end <= size % cycle) as u64,
            None => u64::MAX,
        };
        let regular = fitting.min(rows.saturating_sub(1));
        let set = |(first, (len, end)): (u64, (u64, &u64))| {
            let count = (regular - first).div_ceil(every);
            LineSet { first, every, count, len, offset: end - len }
        };
        let mut sets: SmallVec<[_; 1]> = (0..regular).zip(lengths().zip(&ends)).map(set).collect();
        let turns = sets.len();
        let before = (regular % every).checked_sub(1).map_or(0, |last| ends[last as usize]);
        let offset = regular / every * cycle + before;
        let count = rows.min(1);
        let rest = LineSet { first: regular, every: 1, count, len: size - offset, offset };
        let count = rows.saturating_sub(regular + 1);
        let empty = LineSet { first: regular + 1, every: 1, count, len: 0, offset: size };
        sets.extend([rest, empty].into_iter().filter(|set| set.count > 0));
        Self { sets, turns, regular, cycle }
    }

    /// How many lines take turns. Only segments have others after those.
    pub fn regular(&self) -> u64 {
        self.regular
    }

    /// The place in `sets` of a line's set.
    pub fn set_of(&self, line: u64) -> usize {
        match line.checked_sub(self.regular) {
            None => (line % self.sets[0].every) as usize,
            Some(after) => self.turns + usize::from(after > 0),
        }
    }

    /// The cells of a set's elements, in a buffer with this layout.
    pub fn cells(&self, set: &LineSet, layout: &Shape) -> Lattice {
        let LineSet { first, every, count: runs, len, offset } = *set;
        if layout.form.is_ragged() {
            return Lattice { runs, outer: self.cycle, ..Lattice::run(offset, len) };
        }
        let (wrap, outer, stride) = (layout.inner, layout.pitch(), layout.step());
        Lattice { at: 0, runs, first, every, wrap, outer, across: 1, len, stride }
    }

    /// The cells of one line, in a buffer with this layout.
    pub fn line(&self, line: u64, layout: &Shape) -> Lattice {
        let set = &self.sets[self.set_of(line)];
        let cells = self.cells(set, layout);
        // The empty segments at the end all start at the same place.
        let at = if set.offset == layout.size && layout.form.is_ragged() {
            set.offset
        } else {
            cells.start((line - set.first) / set.every)
        };
        Lattice { stride: cells.stride, ..Lattice::run(at, set.len) }
    }

    /// Where the segments start: for each set, its entries among the offsets and their values.
    pub fn offsets(&self, size: u64) -> impl Iterator<Item = (Lattice, Staircase)> {
        self.sets.iter().filter(move |set| set.offset != size).map(|set| {
            let cells = Lattice { stride: set.every, ..Lattice::run(set.first, set.count) };
            (cells, Staircase { slope: self.cycle, ..Staircase::level(set.offset) })
        })
    }

    /// The line and the position in it of a cell of a buffer with this layout, unless it is padding.
    pub fn locate(&self, cell: u64, layout: &Shape) -> Option<(u64, u64)> {
        if !layout.form.is_ragged() {
            let (row, within) = (cell / layout.pitch(), cell % layout.pitch());
            let (at, column) = (within.checked_div(layout.step())?, within % layout.step());
            let inside = at < layout.size && column < layout.inner;
            return inside.then_some((row * layout.inner + column, at));
        }
        let (turns, rest) = self.sets.split_at(self.turns);
        if let Some(at) = cell.checked_sub(rest.first()?.offset) {
            return Some((self.regular, at));
        }
        let within = cell % self.cycle;
        let set = turns[turns.partition_point(|set| set.offset <= within) - 1];
        Some((set.first + cell / self.cycle * set.every, within - set.offset))
    }
}

/// The values of a run of cells: cell i has `base + slope * ((phase + i) / period)`, wrapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Staircase {
    pub base: Bits,
    pub slope: u64,
    pub period: u64,
    pub phase: u64,
}

impl Staircase {
    pub fn level(base: Bits) -> Self {
        Self { base, slope: 0, period: 1, phase: 0 }
    }

    #[inline]
    pub fn at(&self, index: u64) -> u64 {
        let steps = if self.period == 1 { index } else { (self.phase + index) / self.period };
        self.base.wrapping_add(self.slope.wrapping_mul(steps))
    }
}

/// Results that are known in closed form, so that they can be checked without being read back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Predicted {
    /// The plan's buffer, and the cells in it.
    pub buffer: usize,
    pub cells: Lattice,
    pub form: ClosedForm,
}

/// The floats whose [`ordered`](super::element::Scalar::ordered) bits are at most `span` above `low`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub low: Bits,
    pub span: u64,
}

/// What the cells of each run may hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ClosedForm {
    Steps {
        /// Bit patterns; but where floats have a slope, signed integers that round to them either way.
        values: Staircase,
        /// A cell is right if these of its bits are at most `span` above its value.
        mask: Bits,
        span: u32,
    },
    Within(Interval),
    /// Cell i lies within interval `(phase + i) % intervals.len()`.
    Table {
        intervals: Arc<[Interval]>,
        phase: u64,
    },
}

/// The results that were wrong, where a case has more than one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WrongResults {
    pub count: u64,
    /// How many results there are.
    pub of: u64,
    /// The number of the further output that they belong to, if they do.
    pub further: Option<usize>,
    /// The first few in memory order. They include the one whose values the outcome shows.
    pub first: Vec<WrongResult>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WrongResult {
    pub line: u64,
    /// The position within the line, or the number of its cell, unless it has one total.
    pub at: Option<u64>,
    /// The first wrong component, or the position, as bits of an f64.
    pub expected: Bits,
    pub actual: Bits,
    /// Whether it still holds the output's poison.
    pub unwritten: bool,
}
