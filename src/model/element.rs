//! The types that a reduction can have, and their values as bit patterns.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

/// A scalar's bit pattern, zero-extended.
pub type Bits = u64;

/// A type with one component.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[derive(Display, EnumString, VariantArray, Serialize, Deserialize)]
#[strum(ascii_case_insensitive)]
pub enum Scalar {
    #[strum(to_string = "i8", serialize = "char", serialize = "signed char", serialize = "int8")]
    I8,
    #[strum(to_string = "u8", serialize = "uchar", serialize = "unsigned char")]
    #[strum(serialize = "uint8", serialize = "byte")]
    U8,
    #[strum(to_string = "i16", serialize = "short", serialize = "int16")]
    I16,
    #[strum(to_string = "u16", serialize = "ushort", serialize = "unsigned short")]
    #[strum(serialize = "uint16")]
    U16,
    #[strum(to_string = "i32", serialize = "int", serialize = "int32")]
    I32,
    #[strum(to_string = "u32", serialize = "uint", serialize = "unsigned", serialize = "uint32")]
    #[strum(serialize = "unsigned int")]
    U32,
    #[strum(to_string = "i64", serialize = "long", serialize = "long long", serialize = "int64")]
    I64,
    #[strum(to_string = "u64", serialize = "ulong", serialize = "unsigned long")]
    #[strum(serialize = "unsigned long long", serialize = "uint64", serialize = "size")]
    U64,
    #[strum(to_string = "f16", serialize = "half", serialize = "__half", serialize = "float16")]
    #[strum(serialize = "fp16")]
    F16,
    #[strum(to_string = "bf16", serialize = "bfloat16", serialize = "__nv_bfloat16")]
    Bf16,
    #[strum(to_string = "f32", serialize = "float", serialize = "float32", serialize = "fp32")]
    #[strum(serialize = "single")]
    F32,
    #[strum(to_string = "f64", serialize = "double", serialize = "float64", serialize = "fp64")]
    F64,
    #[strum(to_string = "bool", serialize = "boolean")]
    Bool,
    /// It has no infinity. Only tensors with named dimensions may have this type or the next.
    #[strum(to_string = "f8e4m3", serialize = "float8_e4m3fn", serialize = "__nv_fp8_e4m3")]
    F8E4M3,
    #[strum(to_string = "f8e5m2", serialize = "float8_e5m2", serialize = "__nv_fp8_e5m2")]
    F8E5M2,
}

/// The shape of a binary floating-point type.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    /// Bits of the significand, the hidden one included.
    pub precision: i32,
    /// The exponent of the largest finite value. The smallest normal one has `1 - max_exponent`.
    pub max_exponent: i32,
}

/// The exponent must be that of a normal f64.
pub const fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl Format {
    /// The largest relative error of one rounding to nearest.
    pub fn roundoff(self) -> f64 {
        power_of_two(-self.precision)
    }

    pub fn smallest_normal(self) -> f64 {
        power_of_two(1 - self.max_exponent)
    }

    /// The stored bits of the significand.
    pub fn fraction_mask(self) -> Bits {
        (1 << (self.precision - 1)) - 1
    }
}

impl Scalar {
    pub const fn bytes(self) -> u64 {
        match self {
            Self::I8 | Self::U8 | Self::Bool | Self::F8E4M3 | Self::F8E5M2 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    pub const fn width(self) -> u32 {
        self.bytes() as u32 * 8
    }

    /// The bits that a value of this type may have set.
    pub const fn mask(self) -> Bits {
        if matches!(self, Self::Bool) { 1 } else { u64::MAX >> (64 - self.width()) }
    }

    pub const fn sign_bit(self) -> Bits {
        1 << (self.width() - 1)
    }

    pub const fn format(self) -> Option<Format> {
        let (precision, max_exponent) = match self {
            Self::F8E4M3 => (4, 8),
            Self::F8E5M2 => (3, 15),
            Self::F16 => (11, 15),
            Self::Bf16 => (8, 127),
            Self::F32 => (24, 127),
            Self::F64 => (53, 1023),
            _ => return None,
        };
        Some(Format { precision, max_exponent })
    }

    pub const fn is_float(self) -> bool {
        self.format().is_some()
    }

    pub const fn is_fp8(self) -> bool {
        self.is_float() && self.bytes() == 1
    }

    /// Whether this is a signed integer type.
    pub const fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    pub const fn has_negatives(self) -> bool {
        self.is_float() || self.is_signed()
    }

    /// The value of an integer's bits.
    pub fn integer(self, bits: Bits) -> i128 {
        let spare = 64 - self.width();
        if self.is_signed() { (((bits << spare) as i64) >> spare).into() } else { bits.into() }
    }

    /// The value of `bits`; exact but for integers past 2^53.
    #[inline]
    pub fn float(self, bits: Bits) -> f64 {
        match self {
            Self::F8E4M3 => F8E4M3::from_bits(bits as u8).to_f64(),
            Self::F8E5M2 => F8E5M2::from_bits(bits as u8).to_f64(),
            Self::F16 => f16::from_bits(bits as u16).into(),
            Self::Bf16 => bf16::from_bits(bits as u16).into(),
            Self::F32 => f32::from_bits(bits as u32).into(),
            Self::F64 => f64::from_bits(bits),
            _ if self.is_signed() => self.integer(bits) as i64 as f64,
            _ => bits as f64,
        }
    }

    /// The bits of a value near `value`: the value itself if the type has it.
    pub fn of_float(self, value: f64) -> Bits {
        match self {
            Self::F8E4M3 => F8E4M3::from_f64(value).to_bits().into(),
            Self::F8E5M2 => F8E5M2::from_f64(value).to_bits().into(),
            Self::F16 => f16::from_f64(value).to_bits().into(),
            Self::Bf16 => bf16::from_f64(value).to_bits().into(),
            Self::F32 => (value as f32).to_bits().into(),
            Self::F64 => value.to_bits(),
            _ => self.of_integer(value as i128),
        }
    }

    /// The floats nearest to a finite `value` that are no larger and no smaller in magnitude.
    pub fn enclosing(self, value: f64) -> [Bits; 2] {
        let near = self.of_float(value);
        match self.float(near).abs().total_cmp(&value.abs()) {
            Ordering::Less => [near, near + 1],
            Ordering::Equal => [near, near],
            Ordering::Greater => [near - 1, near],
        }
    }

    /// The bits of `value`, converted as C converts it.
    pub fn of_integer(self, value: i128) -> Bits {
        match self {
            Self::Bool => (value != 0).into(),
            _ if self.is_float() => self.of_float(value as f64),
            _ => value as u64 & self.mask(),
        }
    }

    /// `bits` of this type, converted to another.
    pub fn convert(self, bits: Bits, to: Self) -> Bits {
        match self {
            _ if self == to => bits,
            _ if self.is_float() => to.of_float(self.float(bits)),
            _ => to.of_integer(self.integer(bits)),
        }
    }

    /// The largest finite value.
    pub fn highest(self) -> Bits {
        match self {
            // Conversions to these types saturate.
            _ if self.is_fp8() => self.of_float(f32::MAX.into()),
            _ if self.is_float() => self.of_float(f64::INFINITY) - 1,
            _ if self.is_signed() => self.mask() >> 1,
            _ => self.mask(),
        }
    }

    /// The most negative finite value, or zero.
    pub fn lowest(self) -> Bits {
        match self {
            _ if self.is_float() => self.highest() | self.sign_bit(),
            _ if self.is_signed() => self.sign_bit(),
            _ => 0,
        }
    }

    pub fn is_nan(self, bits: Bits) -> bool {
        self.is_float() && self.float(bits).is_nan()
    }

    /// A number that orders values as the type does, with -0 just below +0. Not for NaN.
    #[inline]
    pub fn rank(self, bits: Bits) -> i128 {
        match self {
            _ if !self.is_float() => self.integer(bits),
            _ if bits & self.sign_bit() == 0 => bits.into(),
            _ => -1 - i128::from(bits ^ self.sign_bit()),
        }
    }

    /// A float's bits, changed so that they are in the floats' order as unsigned integers.
    #[inline]
    pub fn ordered(width: u32, bits: Bits) -> Bits {
        let sign = 1 << (width - 1);
        bits ^ if bits & sign == 0 { sign } else { sign | (sign - 1) }
    }

    /// The value with this [`rank`](Self::rank).
    pub fn of_rank(self, rank: i128) -> Bits {
        match self {
            _ if self.is_float() && rank < 0 => (-1 - rank) as u64 | self.sign_bit(),
            _ => rank as u64 & self.mask(),
        }
    }

    /// Whether every value of `other` is a value of this type.
    pub fn holds(self, other: Self) -> bool {
        match (self.format(), other.format()) {
            (Some(a), Some(b)) => a.precision >= b.precision && a.max_exponent >= b.max_exponent,
            (Some(a), None) => a.precision >= other.mask().count_ones() as i32,
            (None, Some(_)) => false,
            (None, None) => {
                self.integer(self.lowest()) <= other.integer(other.lowest())
                    && self.integer(self.highest()) >= other.integer(other.highest())
            }
        }
    }

    /// The value at the start of `bytes`.
    #[inline]
    pub fn read(self, bytes: &[u8]) -> Bits {
        match self.bytes() {
            1 => bytes[0].into(),
            2 => u16::from_le_bytes([bytes[0], bytes[1]]).into(),
            4 => u32::from_le_bytes(*bytes.first_chunk().expect("a whole value")).into(),
            _ => u64::from_le_bytes(*bytes.first_chunk().expect("a whole value")),
        }
    }

    /// Text from which [`parse`](Self::parse) gets the same bits back.
    pub fn show(self, bits: Bits) -> String {
        let text = match self {
            _ if self.is_nan(bits) && bits == self.of_float(f64::NAN) => return "nan".into(),
            _ if self.is_nan(bits) => return format!("{bits:#x}"),
            Self::F64 => format!("{:?}", self.float(bits)),
            _ if self.is_float() => format!("{:?}", self.float(bits) as f32),
            _ => return self.integer(bits).to_string(),
        };
        text.strip_suffix(".0").map_or_else(|| text.clone(), str::to_owned)
    }

    /// Reads a number, or a bit pattern after `0x`.
    pub fn parse(self, text: &str) -> Result<Bits, String> {
        let text = text.trim();
        let bits = match (text.strip_prefix("0x"), self) {
            (Some(hex), _) => u64::from_str_radix(hex, 16).ok().filter(|&bits| bits <= self.mask()),
            (_, Self::F64) => text.parse().ok().map(f64::to_bits),
            _ if self.is_float() => text.parse::<f32>().ok().map(|v| self.of_float(v.into())),
            _ => {
                let fits = |&value: &i128| self.integer(self.of_integer(value)) == value;
                text.parse().ok().filter(fits).map(|value| self.of_integer(value))
            }
        };
        bits.ok_or_else(|| format!("`{text}` is not a value of type {self}"))
    }
}

/// The type of one element: a scalar, or a short vector that is reduced component by component.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Element {
    pub lanes: u8,
    pub scalar: Scalar,
    /// Whether an unused fourth component follows three.
    pub padded: bool,
}

impl From<Scalar> for Element {
    fn from(scalar: Scalar) -> Self {
        Self { scalar, lanes: 1, padded: false }
    }
}

impl Element {
    /// Components in memory, padding included.
    pub fn slots(self) -> u64 {
        u64::from(self.lanes) + u64::from(self.padded)
    }

    pub fn bytes(self) -> u64 {
        self.scalar.bytes() * self.slots()
    }

    /// Reads a C type such as `float4`.
    fn read_c_name(name: &str) -> Option<Self> {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        match (&name[stem.len()..], stem.parse::<Scalar>()) {
            (lanes @ ("2" | "3" | "4"), Ok(scalar)) => {
                Some(Self { scalar, lanes: lanes.parse().ok()?, padded: false })
            }
            _ => name.trim_end_matches("_t").parse::<Scalar>().ok().map(Self::from),
        }
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.lanes, self.padded) {
            (1, _) => write!(f, "{}", self.scalar),
            (lanes, false) => write!(f, "{}x{lanes}", self.scalar),
            (lanes, true) => write!(f, "{}x{lanes}pad", self.scalar),
        }
    }
}

impl FromStr for Element {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_lowercase();
        if let Some((scalar, shape @ ("2" | "3" | "4" | "3pad"))) = name.rsplit_once('x')
            && let Ok(scalar) = scalar.parse::<Scalar>()
            && scalar != Scalar::Bool
        {
            return Ok(Self { scalar, lanes: shape.as_bytes()[0] - b'0', padded: shape == "3pad" });
        }
        match name
            .parse::<Scalar>()
            .ok()
            .map(Self::from)
            .filter(|it| it.scalar.is_fp8())
            .or(Self::read_c_name(&name))
        {
            Some(Self { lanes: 3, scalar, .. }) => Err(format!(
                "`{text}` has two layouts: write {scalar}x3 (packed, as in CUDA) or {scalar}x3pad \
                 (padded to four components, as in OpenCL)"
            )),
            Some(element) => Ok(element),
            None => Err(format!(
                "`{text}` is not a type; use one of i8 u8 i16 u16 i32 u32 i64 u64 f16 bf16 f32 f64 \
                 bool f8e4m3 f8e5m2, or a vector such as f32x2, f32x3, f32x3pad or f32x4"
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_sixteen_bit_value_survives_text_and_rank() {
        for scalar in [Scalar::F16, Scalar::Bf16, Scalar::I16, Scalar::U16] {
            for bits in 0..=0xffff {
                assert_eq!(scalar.parse(&scalar.show(bits)), Ok(bits), "{scalar}");
                assert_eq!(scalar.of_rank(scalar.rank(bits)), bits, "{scalar}");
            }
        }
    }

    #[test]
    fn the_usual_spellings_of_types_are_understood() {
        let spellings =
            [("Float", "f32"), ("uint32_t", "u32"), ("size_t", "u64"), ("float4", "f32x4")];
        for (text, name) in spellings.into_iter().chain([("u8x3pad", "u8x3pad")]) {
            assert_eq!(text.parse::<Element>().unwrap().to_string(), name);
        }
        assert!("float3".parse::<Element>().unwrap_err().contains("f32x3pad"));
    }
}
