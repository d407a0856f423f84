//! What must be known about a run of elements to say what it reduces to, in any order.

use super::dyadic::{Dyadic, split};
use crate::model::element::{Bits, Scalar};
use crate::model::operator::{Fold, NanPolicy, Reduction};

/// Kinds of element that a run may hold, as bits of [`Tally::seen`].
pub mod seen {
    pub const NEGATIVE: u16 = 1;
    pub const POSITIVE: u16 = 1 << 1;
    pub const MINUS_ZERO: u16 = 1 << 2;
    pub const PLUS_ZERO: u16 = 1 << 3;
    pub const MINUS_INFINITY: u16 = 1 << 4;
    pub const PLUS_INFINITY: u16 = 1 << 5;
    /// A fraction, or a magnitude of 128 or more.
    pub const WIDE: u16 = 1 << 6;
    /// A product of two elements that their own type would round.
    pub const ROUNDED: u16 = 1 << 7;
    /// A product of two elements that is not finite, or not normal, in their own type.
    pub const OUT_OF_RANGE: u16 = 1 << 8;
    pub const SUBNORMAL: u16 = 1 << 9;
    pub const ZERO: u16 = MINUS_ZERO | PLUS_ZERO;
    pub const INFINITY: u16 = MINUS_INFINITY | PLUS_INFINITY;
}

/// The first and last positions of something, from the start of a run.
pub type Span = (u64, u64);

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Empty,
    /// The result of an operator that is exact in any order: bitwise, wrapping or composing.
    Word(Bits),
    /// The positive and negative terms apart, since any partial sum lies between them.
    Sum {
        positive: Dyadic,
        negative: Dyadic,
    },
    /// `up` and `down` bound the base-2 logarithm of any partial product; `odd` is that of the
    /// product of the factors' odd parts.
    Product {
        word: Bits,
        value: f64,
        up: f64,
        down: f64,
        odd: f64,
    },
    /// The winner's [`key`], and where it stands.
    Extreme {
        key: i128,
        span: Span,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tally {
    pub len: u64,
    /// How many terms differ from the identity; only they can cause a rounding.
    pub terms: u64,
    pub seen: u16,
    pub nans: Option<Span>,
    pub body: Body,
}

/// A number that is greater for an element that beats another. The zeros tie.
pub fn key(scalar: Scalar, direction: i128, bits: Bits) -> i128 {
    let rank = scalar.rank(bits);
    direction * if scalar.is_float() && rank == -1 { 0 } else { rank }
}

fn classify(value: f64) -> u16 {
    let negative = value.is_sign_negative();
    let pick = |minus, plus| if negative { minus } else { plus };
    if value == 0.0 {
        return pick(seen::MINUS_ZERO, seen::PLUS_ZERO);
    }
    let infinite =
        if value.is_infinite() { pick(seen::MINUS_INFINITY, seen::PLUS_INFINITY) } else { 0 };
    let wide =
        if value.abs() >= 128.0 || value != f64::from(value as i32) { seen::WIDE } else { 0 };
    pick(seen::NEGATIVE, seen::POSITIVE) | infinite | wide
}

impl Tally {
    pub const EMPTY: Self = Self { len: 0, terms: 0, seen: 0, nans: None, body: Body::Empty };

    /// The tally of the one element `a`, which an operator of two inputs pairs with `b`.
    #[inline(always)]
    pub fn of(reduction: &Reduction, a: Bits, b: Bits) -> Self {
        let (op, scalar, acc) = (reduction.op, reduction.element.scalar, reduction.acc.scalar);
        let (map, counts, is_product) =
            (op.map(), !op.weighs_elements(), op.fold() == Fold::Multiply);
        let x = scalar.float(a);
        let (b, y) = if op.operands() == 2 { (b, scalar.float(b)) } else { (a, x) };
        let mut tally = Self { len: 1, ..Self::EMPTY };
        if x.is_nan() || y.is_nan() {
            tally.nans = Some((0, 0));
            // NaN is not zero, so it is counted unless it is ignored.
            if !counts || reduction.nan == Some(NanPolicy::Ignore) {
                return tally;
            }
        }
        let squares = map.multiplies();
        let magnitude = |bits, value: f64| match scalar.is_float() {
            true => split(value),
            false => (scalar.integer(bits).unsigned_abs(), 0),
        };
        let term = map.apply(x, y, 0.0);
        let subnormal =
            scalar.format().is_some_and(|format| x != 0.0 && x.abs() < format.smallest_normal());
        tally.seen = classify(term) | if subnormal { seen::SUBNORMAL } else { 0 };
        tally.terms = u64::from(term.abs() != if is_product { 1.0 } else { 0.0 });
        let wraps = !acc.has_negatives();
        tally.body = match op.direction() {
            Some(direction) => Body::Extreme { key: key(scalar, direction, a), span: (0, 0) },
            _ if counts => {
                tally.seen |= if x.is_nan() {
                    0
                } else {
                    classify(x) & (seen::NEGATIVE | seen::WIDE | seen::MINUS_ZERO)
                };
                match wraps {
                    true => Body::Word(term as u64),
                    false => {
                        Body::Sum { positive: Dyadic::new(term as u128, 0), negative: Dyadic::ZERO }
                    }
                }
            }
            _ if is_product && !wraps => {
                let plain = x != 0.0 && x.is_finite();
                let log = if plain { x.abs().log2() } else { 0.0 };
                let whole = magnitude(a, x).0;
                let odd =
                    if plain { ((whole >> whole.trailing_zeros()) as f64).log2() } else { 0.0 };
                let word = if acc.is_float() { 0 } else { scalar.convert(a, acc) };
                Body::Product { word, value: x, up: log.max(0.0), down: log.min(0.0), odd }
            }
            _ if !op.adds() || wraps => {
                let (a, b) = (scalar.convert(a, acc), scalar.convert(b, acc));
                Body::Word(if squares { a.wrapping_mul(b) & acc.mask() } else { a })
            }
            _ => {
                let (mut mantissa, mut exponent) = magnitude(a, x);
                if squares {
                    let (other, shift) = magnitude(b, y);
                    (mantissa, exponent) = (mantissa * other, exponent + shift);
                    tally.seen |= narrow_product(scalar, mantissa, x, y);
                }
                let size =
                    if term.is_finite() { Dyadic::new(mantissa, exponent) } else { Dyadic::ZERO };
                match term.is_sign_negative() {
                    true => Body::Sum { positive: Dyadic::ZERO, negative: size },
                    false => Body::Sum { positive: size, negative: Dyadic::ZERO },
                }
            }
        };
        tally
    }

    /// Lengthens this run by `count` copies of `next`.
    #[inline(always)]
    pub fn append(&mut self, next: &Self, count: u64, reduction: &Reduction) {
        if count == 0 {
            return;
        }
        let (first, last) = (self.len, self.len + (count - 1) * next.len);
        let shift = |span: Span| (span.0 + first, span.1 + last);
        if let (Body::Empty, Body::Sum { .. }) = (&self.body, &next.body) {
            self.body = Body::Sum { positive: Dyadic::ZERO, negative: Dyadic::ZERO };
        }
        match (&mut self.body, &next.body) {
            (Body::Sum { positive, negative }, Body::Sum { positive: more, negative: less }) => {
                positive.add(more, count);
                negative.add(less, count);
            }
            (_, Body::Empty) => {}
            (Body::Extreme { key, span }, Body::Extreme { key: other, span: later })
                if *key >= *other =>
            {
                if key == other {
                    span.1 = shift(*later).1;
                }
            }
            (body, &Body::Extreme { key, span }) => {
                *body = Body::Extreme { key, span: shift(span) }
            }
            (body, next) => body.append(&next.clone(), count, reduction),
        }
        if let Some(later) = next.nans.map(shift) {
            self.nans = Some((self.nans.unwrap_or(later).0, later.1));
        }
        self.len = last + next.len;
        self.terms += count * next.terms;
        self.seen |= next.seen;
    }
}

impl Body {
    /// As [`Tally::append`], for a word or a product.
    fn append(&mut self, next: &Self, count: u64, reduction: &Reduction) {
        let word = |a, b| reduction.op.fold().words(reduction.acc.scalar, a, b);
        match (&mut *self, next) {
            (_, Self::Word(each)) if count > 1 && reduction.op.adds() => {
                let sum = each.wrapping_mul(count) & reduction.acc.scalar.mask();
                self.append(&Self::Word(sum), 1, reduction);
            }
            _ if count > 1 => {
                let mut doubled = next.clone();
                doubled.append(next, 1, reduction);
                // Doubling leaves some runs as they are, such as the identity.
                self.append(&doubled, if doubled == *next { 1 } else { count / 2 }, reduction);
                if count % 2 == 1 {
                    self.append(next, 1, reduction);
                }
            }
            (Self::Word(a), Self::Word(b)) => *a = word(*a, *b),
            (
                Self::Product { word: a, value, up, down, odd },
                Self::Product { word: b, value: factor, up: more, down: less, odd: longer },
            ) => {
                (*a, *value) = (word(*a, *b), *value * factor);
                (*up, *down, *odd) = (*up + more, *down + less, *odd + longer);
            }
            _ => *self = next.clone(),
        }
    }
}

/// A kernel may multiply two floats in their own type before it widens the product.
fn narrow_product(scalar: Scalar, mantissa: u128, x: f64, y: f64) -> u16 {
    let Some(format) = scalar.format() else { return 0 };
    let range = format.smallest_normal()..=scalar.float(scalar.highest());
    let normal = |value: f64| range.contains(&value.abs());
    match (x * y).abs() {
        product if product.is_nan() => seen::OUT_OF_RANGE,
        _ if x == 0.0 || y == 0.0 => 0,
        _ if x.abs() < *range.start() || y.abs() < *range.start() => seen::OUT_OF_RANGE,
        _ if x.is_infinite() || y.is_infinite() => 0,
        product if !normal(product) => seen::OUT_OF_RANGE,
        _ if mantissa >> format.precision != 0 => seen::ROUNDED,
        _ => 0,
    }
}
