//! The instruction `cvt`.

use super::floats::{Format, Rounding};
use super::{Arithmetic, boxed};
use crate::backend::sim::opcode::Opcode;
use crate::model::element::Scalar;

fn to_integer(rounding: Rounding) -> fn(f64) -> f64 {
    match rounding {
        Rounding::Nearest => f64::round_ties_even,
        Rounding::Zero => f64::trunc,
        Rounding::Down => f64::floor,
        Rounding::Up => f64::ceil,
    }
}

pub fn of(opcode: &mut Opcode) -> Option<Arithmetic> {
    let [to, from] = opcode.types[..] else { return None };
    let whole = Rounding::take(opcode, "i").map(to_integer);
    let Some(scalar) = to.float.or(from.float) else {
        return Some(match opcode.has("sat") {
            true => boxed(move |[a, ..]| to.saturate(from.integer(a))),
            false => boxed(move |[a, ..]| to.widen(from.widen(a))),
        });
    };
    let format = Format::take(opcode, scalar);
    // Only f32 is flushed.
    let written = Format { flushes: format.flushes && scalar == Scalar::F32, ..format };
    let Some(source) = from.float else {
        return Some(boxed(move |[a, ..]| {
            let (exact, near) = (from.integer(a), from.integer(a) as f64);
            written.write_inexact(near, (exact - near as i128) as f64)
        }));
    };
    let read =
        Format { scalar: source, flushes: format.flushes && source == Scalar::F32, ..format };
    let value = move |bits| whole.map_or(read.read(bits), |round| round(read.read(bits)));
    let one = move |bits| written.write(value(bits));
    Some(match (to.is_packed, from.is_packed) {
        _ if to.float.is_none() => {
            let nan = if source == Scalar::F64 || to.bits == 64 {
                to.widen(1 << (to.bits - 1))
            } else {
                0
            };
            boxed(
                move |[a, ..]| if value(a).is_nan() { nan } else { to.saturate(value(a) as i128) },
            )
        }
        (true, true) => boxed(move |[a, ..]| one(a) | one(a >> from.bits) << to.bits),
        (true, false) => boxed(move |[a, b, ..]| one(b) | one(a) << to.bits),
        (false, true) => return None,
        (false, false) => boxed(move |[a, ..]| one(a)),
    })
}
