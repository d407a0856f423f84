//! The instructions that compute one register from up to four others.

mod conversions;
mod floats;
mod integers;
#[cfg(test)]
mod tests;

use super::opcode::Opcode;
use super::program::{LANES, Lanes, Row, each};

pub trait Operation: Send + Sync {
    fn one(&self, operands: [u64; 4]) -> u64;

    /// The bits of its operands, if it compares integers.
    fn compared_bits(&self) -> Option<u32> {
        None
    }

    /// The results of some lanes.
    fn all(&self, lanes: Lanes, operands: [&Row; 4], results: &mut Row);
}

impl<F: Fn([u64; 4]) -> u64 + Send + Sync> Operation for F {
    fn one(&self, operands: [u64; 4]) -> u64 {
        self(operands)
    }

    fn all(&self, lanes: Lanes, [a, b, c, d]: [&Row; 4], results: &mut Row) {
        let compute = |lane: usize| results[lane] = self([a[lane], b[lane], c[lane], d[lane]]);
        if lanes == Lanes::MAX {
            (0..LANES).for_each(compute)
        } else {
            each(lanes).for_each(compute)
        }
    }
}

/// A comparison of integers of this many bits.
struct Comparison(Arithmetic, u32);

impl Operation for Comparison {
    fn one(&self, operands: [u64; 4]) -> u64 {
        self.0.one(operands)
    }

    fn compared_bits(&self) -> Option<u32> {
        Some(self.1)
    }

    fn all(&self, lanes: Lanes, operands: [&Row; 4], results: &mut Row) {
        self.0.all(lanes, operands, results)
    }
}

pub type Arithmetic = Box<dyn Operation>;

pub fn boxed(operation: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static) -> Arithmetic {
    Box::new(operation)
}

/// Takes the modifiers that it knows. There is none for an instruction of another kind.
pub fn of(opcode: &mut Opcode) -> Option<Arithmetic> {
    let last = *opcode.types.last()?;
    match opcode.name {
        "mov" => Some(boxed(|[a, ..]| a)),
        "selp" => Some(boxed(|[a, b, chosen, _]| if chosen & 1 == 1 { a } else { b })),
        "cvt" => conversions::of(opcode),
        "setp" if last.float.is_none() => {
            Some(Box::new(Comparison(comparison(opcode)?, last.bits)))
        }
        "setp" | "set" => comparison(opcode),
        _ if last.float.is_some() => floats::of(opcode, last),
        _ => integers::of(opcode, last),
    }
}

/// The arithmetic of an instruction's whole text.
pub fn named(text: &str) -> Option<Arithmetic> {
    let mut opcode = Opcode::of(text);
    of(&mut opcode).filter(|_| opcode.is_understood())
}

fn comparison(opcode: &mut Opcode) -> Option<Arithmetic> {
    // Whether each test holds for less, equal, greater and unordered.
    #[rustfmt::skip]
    const TESTS: [(&str, u64); 18] = [
        ("lt", 1), ("lo", 1), ("eq", 2), ("le", 3), ("ls", 3), ("gt", 4), ("hi", 4), ("ne", 5), ("ge", 6), ("hs", 6),
        ("num", 7), ("nan", 8), ("ltu", 9), ("equ", 10), ("leu", 11), ("gtu", 12), ("neu", 13), ("geu", 14),
    ];
    let holds = TESTS.iter().find(|test| opcode.has(test.0))?.1;
    // The result for each pair of the test's and the third operand's.
    let joined: u64 = match opcode.any(&["and", "or", "xor"]) {
        Some("and") => 0b1000,
        Some("or") => 0b1110,
        Some(_) => 0b0110,
        None => 0b1010,
    };
    let (to, of, flushes) = (opcode.types[0], *opcode.types.last()?, opcode.has("ftz"));
    let truth = match to.float {
        _ if opcode.name == "setp" => 1,
        Some(scalar) => scalar.of_float(1.0),
        None if of.is_packed => 0xffff,
        None => u64::MAX,
    };
    let result =
        move |order: u32, c: u64| truth * (joined >> (holds >> order & 1 | (c & 1) << 1) & 1);
    let Some(scalar) = of.float else {
        let flip = u64::from(!of.is_signed) << 63;
        return Some(boxed(move |[a, b, c, _]| {
            let (a, b) = ((of.widen(a) ^ flip) as i64, (of.widen(b) ^ flip) as i64);
            result(u32::from(a >= b) + u32::from(a > b), c)
        }));
    };
    let format = floats::Format { scalar, flushes, ..floats::Format::NEAREST };
    let one = move |[a, b, c, _]: [u64; 4]| {
        let order = format.read(a).partial_cmp(&format.read(b));
        result(order.map_or(3, |order| (order as i32 + 1) as u32), c)
    };
    // Of a packed pair, `setp` compares the lower halves here, and the decoder has it compare the upper too.
    Some(if of.is_packed && opcode.name == "set" { floats::packed(one) } else { boxed(one) })
}
