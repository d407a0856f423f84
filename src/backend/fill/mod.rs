//! Describes what a batch's buffers hold as a short list of parts, which are written and later checked.

mod contents;
pub mod device;
pub mod host;
mod sample;
mod tiles;

use std::sync::Arc;

use self::tiles::Tiles;
use crate::model::element::{Bits, Scalar};
use crate::model::lines::{ClosedForm, Interval, Lattice, Predicted, Staircase};
use crate::model::plan::Plan;

/// An input that stays on the device from case to case is *resident*. It is compared in full this often,
/// which costs about as much as one reduction.
const AUDIT_INTERVAL: u32 = 32;

/// The bytes at each end of a resident input that are compared every time.
const RESIDENT_EDGE: u64 = 64 << 10;

/// An endless sequence of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The same eight bytes at every multiple of eight in the arena.
    Word(u64),
    /// The `period` bytes at `start` in the tiles, from `phase` on. `start` and `period` are
    /// multiples of 16, and `phase` is congruent to the destination, so copies can be wide.
    Tile { start: u64, period: u64, phase: u64 },
}

impl Source {
    fn repeating(scalar: Scalar, bits: Bits) -> Self {
        let mask = u64::MAX >> (64 - scalar.width());
        Self::Word((bits & mask) * (u64::MAX / mask))
    }
}

/// A stretch of the arena that holds a source: it is written before the launches, checked after them, or both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Area {
    pub at: u64,
    pub bytes: u64,
    pub source: Source,
    pub written: bool,
    pub checked: bool,
}

impl Area {
    /// At most `bytes` of this fill, from `offset` on.
    fn part(&self, offset: u64, bytes: u64) -> Self {
        let source = match self.source {
            Source::Tile { start, period, phase } if offset > 0 => {
                Source::Tile { start, period, phase: (phase + offset) % period }
            }
            source => source,
        };
        Self { at: self.at + offset, bytes: bytes.min(self.bytes - offset), source, ..*self }
    }
}

/// What the cells of each run of a patch hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Values {
    Bits(Staircase),
    /// Signed integers, each as either of the floats of this precision that enclose it.
    Rounded(Staircase, u32),
    /// Cell i has entry `(phase + i) % period` of the tile that starts at this byte.
    Tile {
        start: u64,
        period: u64,
        phase: u64,
    },
    /// Floats that are only verified.
    Within(Interval),
    /// As `Tile`, but each entry is the `low` and the `span` of an interval.
    Intervals {
        start: u64,
        period: u64,
        phase: u64,
    },
}

/// Scattered scalars of `width` bytes that lie over a fill. `cells` counts in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Patch {
    pub cells: Lattice,
    pub width: u64,
    pub values: Values,
    pub duty: Duty,
}

/// What is done with the cells of a patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    Write,
    /// They are written, and after the launch checked and reset to `under`, the value of the fill beneath.
    Restore {
        under: Bits,
    },
    /// Poison that a fill has written, and that is only checked.
    Guard,
    /// Results of a job: right if their bits under `mask` are at most `span` above their values.
    Verify {
        job: usize,
        mask: Bits,
        span: u32,
    },
}

/// The layers of patches. Those of one layer do not overlap.
#[derive(Clone, Copy)]
pub enum Layer {
    Lines,
    Teeth,
    Plants,
    Results,
}

/// What a check found.
#[derive(Debug, Default, PartialEq)]
pub struct Checked {
    /// A changed byte of each part that has one.
    pub damage: Vec<u64>,
    pub flagged: Vec<Flagged>,
}

/// Results of a job that differ from their closed form.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Flagged {
    pub job: usize,
    pub count: u64,
    /// The first byte of one of the first.
    pub at: u64,
}

impl Checked {
    fn add(&mut self, patch: &Patch, at: u64, count: u64) {
        match patch.duty {
            Duty::Verify { job, .. } => self.flagged.push(Flagged { job, count, at }),
            _ => self.damage.push(at),
        }
    }
}

/// Fills are written first, then each layer of patches. A check undoes them in the opposite order.
#[derive(Default)]
pub struct Image {
    pub fills: Vec<Area>,
    pub layers: [Vec<Patch>; 4],
    pub tiles: Tiles,
    /// The inputs that the last image left in the arena, with their reuses since an audit.
    resident: Vec<(Area, u32)>,
    kept: Vec<(Area, u32)>,
    reused: bool,
}

impl Image {
    /// Starts the next image of the same arena.
    pub fn begin(&mut self) {
        self.fills.clear();
        self.layers.iter_mut().for_each(Vec::clear);
        self.reused = false;
        self.resident = std::mem::take(&mut self.kept);
        if self.tiles.trim() {
            self.resident.clear();
        }
    }

    /// Stops relying on what the arena holds.
    pub fn forget(&mut self) {
        self.kept.clear();
    }

    /// Stops relying on the arena and on the copy of the tiles that the device has.
    pub fn clear(&mut self) {
        self.forget();
        self.tiles = Tiles::default();
    }

    /// Whether part of an input was left by an earlier image, and not written again.
    pub fn reuses(&self) -> bool {
        self.reused
    }

    /// Makes the check compare a job's results with their closed form. `starts` has the offset of
    /// each of the plan's buffers in the arena.
    pub fn predict(&mut self, job: usize, plan: &Plan, starts: &[u64], predicted: &[Predicted]) {
        let mut last_table = None;
        for &Predicted { buffer: number, cells, ref form } in predicted {
            let buffer = &plan.buffers[number];
            let (scalar, width) = (buffer.element.scalar, buffer.element.bytes());
            let (values, mask, span) = match *form {
                ClosedForm::Steps { values, mask, span } => match scalar.format() {
                    Some(format) if values.slope != 0 => {
                        (Values::Rounded(values, format.precision as u32), mask, span)
                    }
                    _ => (Values::Bits(values), mask, span),
                },
                ClosedForm::Within(interval) => (Values::Within(interval), scalar.mask(), 0),
                ClosedForm::Table { ref intervals, phase } => {
                    // Consecutive stretches of a line share one table, which is stored once.
                    let known = last_table.filter(|&(table, _)| Arc::ptr_eq(table, intervals));
                    let start = known
                        .map_or_else(|| self.tiles.intervals(intervals, width), |known| known.1);
                    last_table = Some((intervals, start));
                    (
                        Values::Intervals { start, period: intervals.len() as u64, phase },
                        scalar.mask(),
                        0,
                    )
                }
            };
            let cells = cells.in_bytes(starts[number] + buffer.lead * width, width);
            self.patch(
                Layer::Results,
                Patch { cells, width, values, duty: Duty::Verify { job, mask, span } },
            );
        }
    }

    fn patch(&mut self, layer: Layer, patch: Patch) {
        if patch.cells.count() > 0 {
            self.layers[layer as usize].push(patch);
        }
    }

    fn push(&mut self, fill: Area) {
        if fill.bytes > 0 {
            self.fills.push(fill);
        }
    }

    fn push_resident(&mut self, fill: Area) {
        let same = |(old, _): &&(Area, u32)| old.at == fill.at && old.source == fill.source;
        let Some(&(old, reuses)) = self.resident.iter().find(same) else {
            self.kept.push((fill, 0));
            return self.push(fill);
        };
        let reuses = (reuses + 1) % AUDIT_INTERVAL;
        let there = Area { written: false, ..fill.part(0, old.bytes) };
        if reuses == 0 || there.bytes <= 2 * RESIDENT_EDGE {
            self.push(there);
        } else {
            self.push(there.part(0, RESIDENT_EDGE));
            self.push(there.part(there.bytes - RESIDENT_EDGE, RESIDENT_EDGE));
        }
        self.push(fill.part(there.bytes, u64::MAX));
        self.kept.push((fill, reuses));
        self.reused = true;
    }
}
