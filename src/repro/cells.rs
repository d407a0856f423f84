//! Describes a buffer's contents as a few assignments, which C and Python both print.

use crate::model::case::Case;
use crate::model::element::Bits;
use crate::model::input::{Base, Input, PERIOD, Sequence};
use crate::model::lines::{Lattice, Lines};
use crate::model::plan::{Buffer, Contents, PAD_BYTE};
use crate::model::shape::Shape;

/// A buffer of up to this many scalars is listed.
const MAX_LISTED: u64 = 32;

pub enum Values {
    Same(Bits),
    /// These, over and over.
    List(Vec<Bits>),
    /// As [`Base::Ramp`].
    Ramp(Bits, Bits),
}

/// Sets `count` scalars, `stride` apart from `first` on.
pub struct Assignment {
    pub first: u64,
    pub stride: u64,
    pub count: u64,
    pub values: Values,
}

/// Assignments that count from the start of the buffer's lead, or from that of each of some lines.
pub struct Block {
    /// In scalars from the start of the lead.
    pub lines: Option<Lattice>,
    pub assignments: Vec<Assignment>,
}

/// `first + stride * counter`, without the parts that do nothing.
pub fn place(first: u64, stride: u64, counter: &str) -> String {
    let term = if stride == 1 { counter.into() } else { format!("{stride} * {counter}") };
    if first == 0 { term } else { format!("{first} + {term}") }
}

/// The numbers of a set's lines as a start, an end and a step, and where the line `n` starts.
/// `over` is the sign of whole division.
pub fn line_loop(lines: &Lattice, over: &str) -> ([u64; 3], String) {
    let Lattice { at, runs, first, every, wrap, outer, across, .. } = *lines;
    let start = match wrap {
        1 => place(at, outer, "n"),
        _ => format!(
            "{} + {}",
            place(at, outer, &format!("(n {over} {wrap})")),
            place(0, across, &format!("(n % {wrap})"))
        ),
    };
    ([first, first + (runs - 1) * every + 1, every], start)
}

/// What turns a buffer full of poison into the one that the case starts with, in order.
pub fn blocks(buffer: &Buffer, case: &Case) -> Vec<Block> {
    let slots = buffer.element.slots();
    let set = |first, stride, count, values| Assignment {
        first: buffer.lead * slots + first,
        stride,
        count,
        values,
    };
    let assignments = match &buffer.contents {
        Contents::Poisoned => Vec::new(),
        &Contents::Filled(bits) => {
            // Padding keeps its poison.
            let Some(layout) = buffer.layout.filter(Shape::is_padded) else {
                return vec![Block {
                    lines: None,
                    assignments: vec![set(0, 1, buffer.count * slots, Values::Same(bits))],
                }];
            };
            return of_lines(buffer, &Sequence::flat(bits).into(), 0, &layout);
        }
        Contents::Listed(values) => {
            let scalars = values.iter().flat_map(|&bits| vec![bits; slots as usize]).collect();
            vec![set(0, 1, buffer.count * slots, Values::List(scalars))]
        }
        Contents::Offsets => {
            let (lines, Shape { size, rows, .. }) =
                (Lines::new(&case.shape, &case.input), case.shape);
            let start = |line| if line < rows { lines.line(line, &case.shape).at } else { size };
            let ramps = lines.offsets(size).map(|(cells, values)| {
                set(cells.at, cells.stride, cells.len, Values::Ramp(values.base, values.slope))
            });
            match rows < MAX_LISTED {
                true => vec![set(0, 1, rows + 1, Values::List((0..=rows).map(start).collect()))],
                false => {
                    [set(0, 1, rows + 1, Values::Same(size))].into_iter().chain(ramps).collect()
                }
            }
        }
        Contents::Formula(own) => {
            return of_lines(buffer, own, 0, &buffer.layout.expect("a formula has a layout"));
        }
        &Contents::Input { operand } => {
            return of_lines(
                buffer,
                &case.input,
                operand,
                &buffer.layout.expect("an input has a layout"),
            );
        }
    };
    vec![Block { lines: None, assignments }]
}

fn of_lines(buffer: &Buffer, input: &Input, operand: usize, layout: &Shape) -> Vec<Block> {
    let (scalar, slots, lanes) =
        (buffer.element.scalar, buffer.element.slots(), u64::from(buffer.element.lanes));
    let (lines, pad) =
        (Lines::new(layout, input), Bits::from_le_bytes([PAD_BYTE; 8]) & scalar.mask());
    let sequence = |line, lane| input.sequence(line, operand * lanes as usize + lane as usize);
    let (lead, scalars) = (buffer.lead * slots, layout.extent() * slots);
    if layout.elements() == 0 {
        return Vec::new();
    } else if scalars <= MAX_LISTED {
        let cell = |at| match (lines.locate(at / slots, layout), at % slots) {
            (None, _) => buffer.poison,
            (Some((line, at)), lane) if lane < lanes => {
                sequence(line, lane).at(scalar, input.phase, at)
            }
            _ => pad,
        };
        let values = Values::List((0..scalars).map(cell).collect());
        return vec![Block {
            lines: None,
            assignments: vec![Assignment { first: lead, stride: 1, count: scalars, values }],
        }];
    }
    let sets = lines.sets.iter().filter(|set| set.len > 0).map(|set| {
        let cells = lines.cells(set, layout).in_bytes(lead, slots);
        let origin = if cells.runs == 1 { cells.start(0) } else { 0 };
        let assign = |lane, at: u64, apart: u64, count, values| Assignment {
            first: origin + at * cells.stride + lane,
            stride: apart * cells.stride,
            count,
            values,
        };
        let mut assignments = Vec::new();
        for lane in 0..lanes {
            let sequence = sequence(set.first, lane);
            let base_at = |index| sequence.base_at(scalar, input.phase, index);
            let base = match sequence.base {
                Base::Flat(bits) => Values::Same(bits),
                Base::Comb(comb) => Values::Same(comb.rest),
                Base::Ramp { start, step } => Values::Ramp(start, step),
                Base::Noise(_) => Values::List((0..set.len.min(PERIOD)).map(base_at).collect()),
            };
            assignments.push(assign(lane, 0, 1, set.len, base));
            if let Base::Comb(comb) = sequence.base
                && let teeth @ 1.. = comb.teeth_before(set.len)
            {
                assignments.push(assign(
                    lane,
                    comb.first,
                    comb.step.min(set.len),
                    teeth,
                    Values::Same(comb.tooth),
                ));
            }
            let plants = sequence.plants(set.len).iter();
            assignments
                .extend(plants.map(|&(at, bits)| assign(lane, at, 1, 1, Values::Same(bits))));
        }
        assignments
            .extend((lanes < slots).then(|| assign(lanes, 0, 1, set.len, Values::Same(pad))));
        Block { lines: (cells.runs > 1).then_some(cells), assignments }
    });
    sets.collect()
}
