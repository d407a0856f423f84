//! Exact sums of non-negative floats and integers.

use num_bigint::BigUint;
use num_traits::ToPrimitive;

use crate::model::element::power_of_two;

#[derive(Clone, Debug, PartialEq)]
enum Mantissa {
    /// The halves of a `u128`, whose alignment would make the tables of tallies a quarter larger.
    Small(u64, u64),
    Big(Box<BigUint>),
}

impl Mantissa {
    const fn small(value: u128) -> Self {
        Self::Small((value >> 64) as u64, value as u64)
    }
}

fn join(high: u64, low: u64) -> u128 {
    u128::from(high) << 64 | u128::from(low)
}

/// `mantissa * 2^exponent`, where the exponent is that of the lowest bit of any term that was added.
#[derive(Clone, Debug, PartialEq)]
pub struct Dyadic {
    mantissa: Mantissa,
    exponent: i32,
}

/// `value * 2^exponent`, in steps that cannot overflow on the way.
fn scale(value: f64, exponent: i32) -> f64 {
    let power = |bits: i32| power_of_two(bits.clamp(-1022, 1023));
    if exponent.abs() <= 1022 {
        return value * power_of_two(exponent);
    }
    let third = exponent / 3;
    value * power(third) * power(third) * power(exponent - 2 * third)
}

/// The odd integer and the power of two whose product is the magnitude of a finite float.
pub fn split(value: f64) -> (u128, i32) {
    let (biased, fraction) =
        ((value.to_bits() >> 52 & 0x7ff) as i32, value.to_bits() & ((1 << 52) - 1));
    let (mantissa, exponent) =
        if biased == 0 { (fraction, -1074) } else { (fraction | 1 << 52, biased - 1075) };
    let zeros = mantissa.trailing_zeros() % 64;
    ((mantissa >> zeros).into(), exponent + zeros as i32)
}

impl Dyadic {
    pub const ZERO: Self = Self { mantissa: Mantissa::small(0), exponent: i32::MAX };

    #[inline]
    pub fn new(mantissa: u128, exponent: i32) -> Self {
        if mantissa == 0 {
            return Self::ZERO;
        }
        let zeros = mantissa.trailing_zeros();
        Self { mantissa: Mantissa::small(mantissa >> zeros), exponent: exponent + zeros as i32 }
    }

    /// Every term is a multiple of two to this power.
    pub fn quantum(&self) -> i32 {
        self.exponent
    }

    /// The mantissa at a lower exponent, if it fits 128 bits.
    #[inline]
    fn small_at(&self, exponent: i32) -> Option<u128> {
        match self.mantissa {
            Mantissa::Small(0, 0) => Some(0),
            Mantissa::Small(high, low) => {
                let (small, shift) = (join(high, low), (self.exponent - exponent) as u32);
                (shift <= small.leading_zeros()).then(|| small << shift)
            }
            Mantissa::Big(_) => None,
        }
    }

    fn big_at(&self, exponent: i32) -> BigUint {
        match &self.mantissa {
            Mantissa::Small(0, 0) => BigUint::ZERO,
            &Mantissa::Small(high, low) => {
                BigUint::from(join(high, low)) << (self.exponent - exponent)
            }
            Mantissa::Big(big) => &**big << (self.exponent - exponent),
        }
    }

    /// Adds `count` times `other`. The count is not zero.
    #[inline(always)]
    pub fn add(&mut self, other: &Self, count: u64) {
        if other.exponent == Self::ZERO.exponent {
            return;
        }
        let exponent = self.exponent.min(other.exponent);
        let more = other.small_at(exponent).and_then(|each| each.checked_mul(count.into()));
        match more.and_then(|more| more.checked_add(self.small_at(exponent)?)) {
            Some(sum) => *self = Self { mantissa: Mantissa::small(sum), exponent },
            None => self.add_big(other.clone(), count, exponent),
        }
    }

    #[cold]
    fn add_big(&mut self, other: Self, count: u64, exponent: i32) {
        let sum = self.big_at(exponent) + other.big_at(exponent) * count;
        *self = Self { mantissa: Mantissa::Big(sum.into()), exponent };
    }

    /// The value in units of `2^exponent`, which must be at most its quantum, if that fits 128 bits.
    pub fn units(&self, exponent: i32) -> Option<u128> {
        self.small_at(exponent)
    }

    pub fn value(&self) -> f64 {
        match self.mantissa {
            Mantissa::Small(0, 0) => 0.0,
            Mantissa::Small(0, low) => scale(low as f64, self.exponent),
            _ => self.minus(&Self::ZERO),
        }
    }

    /// `self - other`, rounded once but for the bits of a very long difference.
    pub fn minus(&self, other: &Self) -> f64 {
        let exponent = self.exponent.min(other.exponent);
        if let (Some(a), Some(b)) = (self.small_at(exponent), other.small_at(exponent)) {
            let size = match a.abs_diff(b) {
                0 => return 0.0,
                size => size as f64,
            };
            return scale(if a < b { -size } else { size }, exponent);
        }
        let (a, b) = (self.big_at(exponent), other.big_at(exponent));
        let (sign, difference) = if a < b { (-1.0, b - a) } else { (1.0, a - b) };
        let dropped = difference.bits().saturating_sub(128);
        sign * scale(
            (difference >> dropped).to_f64().unwrap_or(f64::INFINITY),
            exponent + dropped as i32,
        )
    }
}
