//! Turns a buffer's contents into fills and patches.

use smallvec::SmallVec;

use super::{Area, Duty, Image, Layer, Patch, Source, Values};
use crate::model::element::Bits;
use crate::model::input::{Base, Input, Sequence};
use crate::model::lines::{Lattice, Lines, Staircase};
use crate::model::plan::{Buffer, Contents, GUARD_BYTES, PAD_BYTE};
use crate::model::shape::Shape;

/// A buffer whose first element is `at` an offset in the arena.
#[derive(Clone, Copy)]
struct Placed<'a> {
    buffer: &'a Buffer,
    at: u64,
}

impl Placed<'_> {
    /// One component of these elements, over a fill that gave it the value `under`.
    fn patch(self, cells: Lattice, slot: usize, values: Values, under: Bits) -> Patch {
        let (element, width) = (self.buffer.element, self.buffer.element.scalar.bytes());
        let duty = if self.buffer.read_only { Duty::Restore { under } } else { Duty::Write };
        Patch {
            cells: cells.in_bytes(self.at + slot as u64 * width, element.bytes()),
            width,
            values,
            duty,
        }
    }
}

fn level(bits: Bits) -> Values {
    Values::Bits(Staircase::level(bits))
}

/// The constant that a sequence holds apart from a comb's teeth and planted cells, if it has one.
fn background(sequence: &Sequence) -> Option<Bits> {
    match &sequence.base {
        Base::Flat(value) => Some(*value),
        Base::Comb(comb) => Some(comb.rest),
        Base::Noise(_) | Base::Ramp { .. } => None,
    }
}

impl Image {
    /// Adds a buffer whose lead is at `start`. With `keep`, a read-only input may stay for the next
    /// image.
    pub fn add(&mut self, buffer: &Buffer, input: &Input, start: u64, keep: bool) {
        let poison = Source::repeating(buffer.element.scalar, buffer.poison);
        let first = start + buffer.lead * buffer.element.bytes();
        let end = start + buffer.bytes();
        let mut poisoned = |at: u64, until: u64, checked| {
            self.push(Area { at, bytes: until - at, source: poison, written: true, checked });
        };
        poisoned(start - GUARD_BYTES, first, true);
        poisoned(first + Self::content_bytes(buffer), end, buffer.read_only);
        poisoned(end, start + buffer.guarded_bytes(), true);
        self.add_contents(buffer, input, first, keep);
    }

    /// How many bytes from a buffer's first element on hold anything but plain poison.
    pub fn content_bytes(buffer: &Buffer) -> u64 {
        let count = match (&buffer.contents, buffer.layout) {
            (Contents::Input { .. }, Some(layout)) => layout.extent(),
            (Contents::Poisoned, layout) if !layout.is_some_and(|layout| layout.is_padded()) => 0,
            _ => buffer.count,
        };
        count * buffer.element.bytes()
    }

    /// Adds only those bytes, with the first element `at` this offset.
    pub fn add_contents(&mut self, buffer: &Buffer, input: &Input, at: u64, keep: bool) {
        let (placed, bytes) = (Placed { buffer, at }, Self::content_bytes(buffer));
        if bytes == 0 {
            return;
        }
        let layout = || buffer.layout.expect("inputs and offsets have a layout");
        let repeating = |bits| Source::repeating(buffer.element.scalar, bits);
        let source = match buffer.contents {
            Contents::Input { operand } => self.add_lines(placed, input, operand, &layout()),
            Contents::Formula(ref own) => self.add_lines(placed, own, 0, &layout()),
            Contents::Poisoned | Contents::Filled(_) => {
                let bits =
                    if let Contents::Filled(bits) = buffer.contents { bits } else { buffer.poison };
                self.add_gaps(placed, &[bits; 4]);
                repeating(bits)
            }
            Contents::Listed(ref values) => {
                let (width, period) = (buffer.element.scalar.bytes(), values.len() as u64);
                let start = self.tiles.listed(values.iter().copied(), values.len(), width);
                let (cells, values) =
                    (Lattice::run(0, period), Values::Tile { start, period, phase: 0 });
                for slot in 0..buffer.element.lanes.into() {
                    self.patch(Layer::Lines, placed.patch(cells, slot, values, buffer.poison));
                }
                repeating(buffer.poison)
            }
            Contents::Offsets => {
                let size = layout().size;
                for (cells, values) in Lines::new(&layout(), input).offsets(size) {
                    self.patch(Layer::Lines, placed.patch(cells, 0, Values::Bits(values), size));
                }
                repeating(size)
            }
        };
        let fill = Area { at, bytes, source, written: true, checked: buffer.read_only };
        if keep && buffer.read_only && matches!(buffer.contents, Contents::Input { .. }) {
            self.push_resident(fill);
        } else {
            self.push(fill);
        }
    }

    /// Keeps poison in a buffer's padding, over a fill that gives each component a value of `under`.
    fn add_gaps(&mut self, placed: Placed, under: &[Bits]) {
        let buffer = placed.buffer;
        for gaps in buffer.layout.iter().flat_map(Lattice::gaps) {
            for (slot, &under) in under.iter().enumerate().take(buffer.element.slots() as usize) {
                let duty = match under == buffer.poison {
                    true if buffer.read_only => continue,
                    true => Duty::Guard,
                    false => Duty::Restore { under },
                };
                self.patch(
                    Layer::Lines,
                    Patch { duty, ..placed.patch(gaps, slot, level(buffer.poison), under) },
                );
            }
        }
    }

    /// Adds an operand's patches, and returns what must be filled in under them. That is the first
    /// line's background where it serves most of the buffer, since a fill is quicker than a patch.
    fn add_lines(
        &mut self,
        placed: Placed,
        input: &Input,
        operand: usize,
        layout: &Shape,
    ) -> Source {
        let (element, scalar) = (placed.buffer.element, placed.buffer.element.scalar);
        let (lanes, lines) = (usize::from(element.lanes), Lines::new(layout, input));
        let sequence = |line, lane| input.sequence(line, operand * lanes + lane);
        let pad = u64::from_le_bytes([PAD_BYTE; 8]) >> (64 - scalar.width());
        let single = layout.lines() == 1 && !layout.is_padded();
        let mut under: SmallVec<[Bits; 4]> =
            (0..lanes).map_while(|lane| background(sequence(0, lane))).collect();
        let source = if single || under.len() == lanes && layout.extent() / 2 <= layout.elements() {
            under.push(pad);
            self.tiles.source(element, input, operand, layout.size, placed.at)
        } else {
            under = SmallVec::from_buf([placed.buffer.poison; 4]);
            Source::repeating(scalar, placed.buffer.poison)
        };
        self.add_gaps(placed, &under);
        for set in &lines.sets {
            let cells = lines.cells(set, layout);
            if element.padded && !single && under[lanes] != pad {
                self.patch(Layer::Lines, placed.patch(cells, lanes, level(pad), under[lanes]));
            }
            for lane in 0..lanes {
                let sequence = sequence(set.first, lane);
                if !single && background(sequence) != Some(under[lane]) {
                    let noise = || self.tiles.values(scalar, &sequence.base, input.phase, set.len);
                    let values = background(sequence).map_or_else(noise, level);
                    self.patch(Layer::Lines, placed.patch(cells, lane, values, under[lane]));
                }
                if let Base::Comb(comb) = &sequence.base
                    && let count @ 1.. = comb.teeth_before(set.len)
                {
                    let teeth = cells.part(comb.first, count, comb.step.min(set.len));
                    self.patch(
                        Layer::Teeth,
                        placed.patch(teeth, lane, level(comb.tooth), comb.rest),
                    );
                }
                for &(index, value) in sequence.plants(set.len) {
                    let under = sequence.base_at(scalar, input.phase, index);
                    self.patch(
                        Layer::Plants,
                        placed.patch(cells.part(index, 1, 1), lane, level(value), under),
                    );
                }
            }
        }
        source
    }
}
