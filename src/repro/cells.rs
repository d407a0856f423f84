//! Describes a buffer's contents as a few assignments, which C and Python both print.

use crate::model::case::Case;
use crate::model::element::Bits;
use crate::model::input::{Base, PERIOD};
use crate::model::plan::{Buffer, Contents, PAD_BYTE};

/// An input of up to this many scalars is listed.
const MAX_LISTED: u64 = 32;

pub enum Values {
    Same(Bits),
    /// These, over and over.
    List(Vec<Bits>),
    /// As [`Base::Ramp`].
    Ramp(Bits, Bits),
}

/// Sets `count` scalars, `stride` apart from `first` on. A buffer's lead starts at 0.
pub struct Assignment {
    pub first: u64,
    pub stride: u64,
    pub count: u64,
    pub values: Values,
}

/// What turns a buffer full of poison into the one that the case starts with, in order.
pub fn assignments(buffer: &Buffer, case: &Case) -> Vec<Assignment> {
    let (scalar, slots) = (buffer.element.scalar, buffer.element.slots());
    let (lanes, pad) = (u64::from(buffer.element.lanes), Bits::from_le_bytes([PAD_BYTE; 8]));
    let set = |first, stride, count, values| Assignment {
        first: buffer.lead * slots + first,
        stride,
        count,
        values,
    };
    let (operand, size) = match buffer.contents {
        Contents::Poisoned | Contents::Input { size: 0, .. } => return Vec::new(),
        Contents::Filled(bits) => return vec![set(0, 1, buffer.count * slots, Values::Same(bits))],
        Contents::Input { operand, size } => (operand, size),
    };
    let sequence = |lane| case.input.stream(operand * lanes as usize + lane as usize);
    if size * slots <= MAX_LISTED {
        let cell = |at| match at % slots {
            lane if lane < lanes => sequence(lane).at(scalar, case.input.phase, at / slots),
            _ => pad & scalar.mask(),
        };
        return vec![set(0, 1, size * slots, Values::List((0..size * slots).map(cell).collect()))];
    }
    let mut all = Vec::new();
    for lane in 0..lanes {
        let base_at = |index| sequence(lane).base_at(scalar, case.input.phase, index);
        let base = match sequence(lane).base {
            Base::Flat(bits) => Values::Same(bits),
            Base::Comb(comb) => Values::Same(comb.rest),
            Base::Ramp { start, step } => Values::Ramp(start, step),
            Base::Noise(_) => Values::List((0..size.min(PERIOD)).map(base_at).collect()),
        };
        all.push(set(lane, slots, size, base));
        if let Base::Comb(comb) = sequence(lane).base
            && let teeth @ 1.. = comb.teeth_before(size)
        {
            let stride = comb.step.min(size) * slots;
            all.push(set(comb.first * slots + lane, stride, teeth, Values::Same(comb.tooth)));
        }
        let plants = sequence(lane).plants(size).iter();
        all.extend(plants.map(|&(at, bits)| set(at * slots + lane, 1, 1, Values::Same(bits))));
    }
    all.extend((lanes < slots).then(|| set(lanes, slots, size, Values::Same(pad & scalar.mask()))));
    all
}
