//! Describes what a batch's buffers hold as a short list of parts, which are written and later checked.

pub mod device;
pub mod host;
mod tiles;

use self::tiles::Tiles;
use crate::model::element::{Bits, Scalar};
use crate::model::input::{Base, Input};
use crate::model::plan::{Buffer, Contents, GUARD_BYTES};

/// A resident input is compared in full this often, which costs about as much as one reduction.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fill {
    pub at: u64,
    pub bytes: u64,
    pub source: Source,
    pub written: bool,
    pub checked: bool,
}

impl Fill {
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

/// `count` components, `stride` bytes apart, that hold `value` in place of `under`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dots {
    pub at: u64,
    pub count: u64,
    pub stride: u64,
    pub width: u64,
    pub under: Bits,
    pub value: Bits,
    pub checked: bool,
}

/// Fills are written first, then teeth, then plants. A check undoes them in the opposite order.
#[derive(Default)]
pub struct Image {
    pub fills: Vec<Fill>,
    pub teeth: Vec<Dots>,
    pub plants: Vec<Dots>,
    pub tiles: Tiles,
    /// The inputs that the last image left in the arena, with their reuses since an audit.
    resident: Vec<(Fill, u32)>,
    kept: Vec<(Fill, u32)>,
    reused: bool,
}

impl Image {
    /// Starts the next image of the same arena.
    pub fn begin(&mut self) {
        self.fills.clear();
        self.teeth.clear();
        self.plants.clear();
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

    /// Stops relying on the tiles as well.
    pub fn clear(&mut self) {
        self.forget();
        self.tiles = Tiles::default();
    }

    /// Whether part of an input is taken on trust from an earlier image.
    pub fn reuses(&self) -> bool {
        self.reused
    }

    /// Adds a buffer whose lead is at `start`. With `keep`, a read-only input may stay for the next
    /// image.
    pub fn add(&mut self, buffer: &Buffer, input: &Input, start: u64, keep: bool) {
        let poison = Source::repeating(buffer.element.scalar, buffer.poison);
        let first = start + buffer.lead * buffer.element.bytes();
        let end = start + buffer.bytes();
        let mut poisoned = |at: u64, until: u64, checked| {
            let fill = Fill { at, bytes: until - at, source: poison, written: true, checked };
            self.push(fill);
        };
        poisoned(start - GUARD_BYTES, first, true);
        poisoned(first + Self::content_bytes(buffer), end, buffer.read_only);
        poisoned(end, start + buffer.guarded_bytes(), true);
        self.add_contents(buffer, input, first, keep);
    }

    /// The bytes after a buffer's lead that are not poison.
    pub fn content_bytes(buffer: &Buffer) -> u64 {
        let count = match buffer.contents {
            Contents::Input { size, .. } => size.min(buffer.count),
            Contents::Filled(_) => buffer.count,
            Contents::Poisoned => 0,
        };
        count * buffer.element.bytes()
    }

    /// Adds only what is not poison, with the first element `at` this offset.
    pub fn add_contents(&mut self, buffer: &Buffer, input: &Input, at: u64, keep: bool) {
        let (element, checked) = (buffer.element, buffer.read_only);
        let bytes = Self::content_bytes(buffer);
        let fill = |source| Fill { at, bytes, source, written: true, checked };
        match buffer.contents {
            Contents::Filled(bits) => self.push(fill(Source::repeating(element.scalar, bits))),
            Contents::Input { operand, size } if bytes > 0 => {
                let size = size.min(buffer.count);
                let base = fill(self.tiles.source(element, input, operand, size, at));
                if keep && checked {
                    self.push_resident(base);
                } else {
                    self.push(base);
                }
                for lane in 0..u64::from(element.lanes) {
                    let stream = operand * usize::from(element.lanes) + lane as usize;
                    self.add_dots(buffer, input, stream, size, at + lane * element.scalar.bytes());
                }
            }
            _ => {}
        }
    }

    fn add_dots(&mut self, buffer: &Buffer, input: &Input, stream: usize, size: u64, at: u64) {
        let (scalar, pitch) = (buffer.element.scalar, buffer.element.bytes());
        let stream = input.stream(stream);
        let dot = |index: u64, under, value| Dots {
            at: at + index * pitch,
            count: 1,
            stride: 0,
            width: scalar.bytes(),
            under,
            value,
            checked: buffer.read_only,
        };
        if let Base::Comb(comb) = &stream.base
            && let count @ 1.. = comb.teeth_before(size)
        {
            let stride = comb.step.min(size) * pitch;
            self.teeth.push(Dots { count, stride, ..dot(comb.first, comb.rest, comb.tooth) });
        }
        for &(index, value) in stream.plants(size) {
            self.plants.push(dot(index, stream.base_at(scalar, input.phase, index), value));
        }
    }

    fn push(&mut self, fill: Fill) {
        if fill.bytes > 0 {
            self.fills.push(fill);
        }
    }

    fn push_resident(&mut self, fill: Fill) {
        let same = |(old, _): &&(Fill, u32)| old.at == fill.at && old.source == fill.source;
        let Some(&(old, reuses)) = self.resident.iter().find(same) else {
            self.kept.push((fill, 0));
            return self.push(fill);
        };
        let reuses = (reuses + 1) % AUDIT_INTERVAL;
        let there = Fill { written: false, ..fill.part(0, old.bytes) };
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
