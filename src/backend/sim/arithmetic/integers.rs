//! Arithmetic and logic on integers, bits and predicates.

use super::{Arithmetic, boxed};
use crate::backend::sim::opcode::{Opcode, Type};

fn low_bits(count: u64) -> u64 {
    if count >= 64 { u64::MAX } else { (1 << count) - 1 }
}

/// The low half of a product, its high half, or all of it; with an addend for `mad`.
fn product(opcode: &mut Opcode, of: Type) -> Option<Arithmetic> {
    let adds = u64::from(opcode.name.starts_with("mad")).wrapping_neg();
    let (half, is_short) = (opcode.any(&["lo", "hi", "wide"])?, opcode.name.ends_with("24"));
    let factor = if is_short { Type { bits: 24, ..of } } else { of };
    let shift = if is_short { 16 } else { of.bits };
    Some(match half {
        "hi" => boxed(move |[a, b, c, _]| {
            ((factor.integer(a).wrapping_mul(factor.integer(b)) >> shift) as u64)
                .wrapping_add(c & adds)
        }),
        _ => boxed(move |[a, b, c, _]| {
            factor.widen(a).wrapping_mul(factor.widen(b)).wrapping_add(c & adds)
        }),
    })
}

fn permutation([a, b, selectors, _]: [u64; 4]) -> u64 {
    let bytes = (a & 0xffff_ffff | b << 32).to_le_bytes();
    let byte = |place: u64| {
        let selector = selectors >> (4 * place);
        let chosen = bytes[selector as usize & 7];
        u64::from(if selector & 8 == 0 { chosen } else { (chosen as i8 >> 7) as u8 }) << (8 * place)
    };
    (0..4).map(byte).sum()
}

fn field(of: Type, [a, start, length, _]: [u64; 4]) -> u64 {
    let (start, length, width) = (start & 0xff, length & 0xff, u64::from(of.bits));
    let kept = length.min(width.saturating_sub(start));
    let is_negative =
        of.is_signed && length > 0 && a >> (start + length - 1).min(width - 1) & 1 == 1;
    a.unbounded_shr(start as u32) & low_bits(kept) | if is_negative { !low_bits(kept) } else { 0 }
}

pub fn of(opcode: &mut Opcode, of: Type) -> Option<Arithmetic> {
    let (width, plain) = (u64::from(of.bits), Type { is_signed: false, ..of });
    // A shift's count has 32 bits, whatever is shifted.
    let count = |value: u64| value as u32;
    let name = opcode.name;
    Some(match name {
        "add" if opcode.has("sat") => {
            boxed(move |[a, b, ..]| of.saturate(of.integer(a) + of.integer(b)))
        }
        "sub" if opcode.has("sat") => {
            boxed(move |[a, b, ..]| of.saturate(of.integer(a) - of.integer(b)))
        }
        "add" => boxed(|[a, b, ..]| a.wrapping_add(b)),
        "sub" => boxed(|[a, b, ..]| a.wrapping_sub(b)),
        "mul" | "mad" | "mul24" | "mad24" => product(opcode, of)?,
        "div" => {
            boxed(move |[a, b, ..]| of.integer(a).checked_div(of.integer(b)).unwrap_or(-1) as u64)
        }
        "rem" => {
            boxed(move |[a, b, ..]| of.integer(a).checked_rem(of.integer(b)).unwrap_or(-1) as u64)
        }
        "abs" => boxed(move |[a, ..]| of.integer(a).unsigned_abs() as u64),
        "neg" => boxed(|[a, ..]| a.wrapping_neg()),
        "min" => boxed(move |[a, b, ..]| of.integer(a).min(of.integer(b)) as u64),
        "max" => boxed(move |[a, b, ..]| of.integer(a).max(of.integer(b)) as u64),
        "sad" => {
            boxed(move |[a, b, c, _]| c.wrapping_add(of.integer(a).abs_diff(of.integer(b)) as u64))
        }
        "and" => boxed(|[a, b, ..]| a & b),
        "or" => boxed(|[a, b, ..]| a | b),
        "xor" => boxed(|[a, b, ..]| a ^ b),
        "not" => boxed(|[a, ..]| !a),
        "cnot" => boxed(move |[a, ..]| u64::from(of.widen(a) == 0)),
        "shl" => boxed(move |[a, b, ..]| a.unbounded_shl(count(b))),
        "shr" if of.is_signed => {
            boxed(move |[a, b, ..]| (of.widen(a) as i64).unbounded_shr(count(b)) as u64)
        }
        "shr" => boxed(move |[a, b, ..]| of.widen(a).unbounded_shr(count(b))),
        "shf" => {
            let (is_left, wraps) =
                (opcode.any(&["l", "r"])? == "l", opcode.any(&["wrap", "clamp"])? == "wrap");
            boxed(move |[low, high, by, _]| {
                let (both, by) = (
                    plain.widen(low) | high << 32,
                    if wraps { count(by) % 32 } else { count(by).min(32) },
                );
                if is_left { both << by >> 32 } else { both >> by }
            })
        }
        "popc" => boxed(move |[a, ..]| of.widen(a).count_ones().into()),
        "clz" => boxed(move |[a, ..]| u64::from(of.widen(a).leading_zeros()) + width - 64),
        "brev" => boxed(move |[a, ..]| a.reverse_bits() >> (64 - width)),
        "bfind" => {
            let gives_shift = opcode.has("shiftamt");
            boxed(move |[a, ..]| {
                let top = plain
                    .widen(if of.integer(a) < 0 { !a } else { a })
                    .checked_ilog2()
                    .map(u64::from);
                top.map_or(u64::MAX, |top| if gives_shift { width - 1 - top } else { top })
            })
        }
        "bfe" => boxed(move |operands| field(of, operands)),
        "bfi" => boxed(|[inserted, base, start, length]| {
            let (start, mask) = (start as u32 & 0xff, low_bits(length & 0xff));
            base & !mask.unbounded_shl(start) | (inserted & mask).unbounded_shl(start)
        }),
        "bmsk" => {
            let wraps = opcode.any(&["wrap", "clamp"])? == "wrap";
            let limit = move |value| if wraps { count(value) % 32 } else { count(value).min(32) };
            boxed(move |[start, length, ..]| low_bits(limit(length).into()) << limit(start))
        }
        "prmt" => boxed(permutation),
        "lop3" => boxed(|[a, b, c, table]| {
            let matching = |row: u64| {
                [(a, 4), (b, 2), (c, 1)]
                    .iter()
                    .fold(!0, |all, &(it, bit)| all & if row & bit == 0 { !it } else { it })
            };
            (0..8).filter(|row| table >> row & 1 == 1).fold(0, |all, row| all | matching(row))
        }),
        "dp4a" => {
            let [left, right] = [opcode.types[0], of].map(|it| Type { bits: 8, ..it });
            let term = move |a: u64, b: u64, shift: u32| {
                left.widen(a >> shift).wrapping_mul(right.widen(b >> shift))
            };
            boxed(move |[a, b, c, _]| {
                [0, 8, 16, 24].iter().fold(c, |sum, &shift| sum.wrapping_add(term(a, b, shift)))
            })
        }
        _ => return None,
    })
}
