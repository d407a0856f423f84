//! Arithmetic on floats of every width, in each rounding mode. The approximate ones are rounded correctly.

use super::{Arithmetic, boxed};
use crate::backend::sim::opcode::{Opcode, Type};
use crate::model::element::Scalar;

#[derive(Clone, Copy, PartialEq)]
pub enum Rounding {
    Nearest,
    Zero,
    Down,
    Up,
}

impl Rounding {
    /// Takes one of the four words, each with this ending.
    pub fn take(opcode: &mut Opcode, ending: &str) -> Option<Self> {
        let all = [("rn", Self::Nearest), ("rz", Self::Zero), ("rm", Self::Down), ("rp", Self::Up)];
        all.into_iter().find(|it| opcode.has(&format!("{}{ending}", it.0))).map(|it| it.1)
    }
}

/// How an instruction reads and writes its floats.
#[derive(Clone, Copy, PartialEq)]
pub struct Format {
    pub scalar: Scalar,
    pub rounding: Rounding,
    /// Whether subnormals count as zero.
    pub flushes: bool,
    /// The least and the greatest result, where those are limited.
    pub limits: Option<[f64; 2]>,
    pub nan_is_zero: bool,
}

impl Format {
    pub const NEAREST: Self = Self {
        scalar: Scalar::F32,
        rounding: Rounding::Nearest,
        flushes: false,
        limits: None,
        nan_is_zero: false,
    };

    pub fn take(opcode: &mut Opcode, scalar: Scalar) -> Self {
        let (saturates, highest) = (opcode.has("sat"), scalar.float(scalar.highest()));
        let most = if opcode.has("satfinite") { highest } else { f64::INFINITY };
        let least = if opcode.has("relu") { 0.0 } else { -most };
        Self {
            scalar,
            rounding: Rounding::take(opcode, "").unwrap_or(Rounding::Nearest),
            flushes: opcode.has("ftz"),
            limits: if saturates {
                Some([0.0, 1.0])
            } else {
                (least > f64::NEG_INFINITY).then_some([least, most])
            },
            nan_is_zero: saturates,
        }
    }

    fn flushed(self, bits: u64) -> u64 {
        let fraction = self.scalar.format().map_or(0, |format| format.fraction_mask());
        let sign = bits & self.scalar.sign_bit();
        if self.flushes && bits ^ sign <= fraction { sign } else { bits }
    }

    #[inline]
    pub fn read(self, bits: u64) -> f64 {
        match (self.scalar, self.flushes) {
            (Scalar::F32, false) => f32::from_bits(bits as u32).into(),
            (scalar, _) => scalar.float(self.flushed(bits & scalar.mask())),
        }
    }

    /// The bits of a result. A GPU has one NaN for each type but f64.
    pub fn write(self, mut value: f64) -> u64 {
        let scalar = self.scalar;
        if value.is_nan() {
            return if self.nan_is_zero { 0 } else { scalar.mask() >> 1 };
        } else if let Some([least, most]) = self.limits {
            value = if value <= least { least } else { value.min(most) };
        }
        let nearest = scalar.of_float(value);
        let (error, is_negative) =
            (scalar.float(nearest).abs() - value.abs(), value.is_sign_negative());
        let away = match self.rounding {
            Rounding::Nearest => return self.flushed(nearest),
            Rounding::Zero => false,
            Rounding::Down => is_negative,
            Rounding::Up => !is_negative,
        };
        self.flushed(nearest + u64::from(away && error < 0.0) - u64::from(!away && error > 0.0))
    }

    /// The same for `value + error`, where `error` is what f64 could not hold of an exact result.
    pub fn write_inexact(self, value: f64, error: f64) -> u64 {
        if error == 0.0 || !error.is_finite() || !value.is_finite() {
            return self.write(value);
        }
        let next = if error > 0.0 { value.next_up() } else { value.next_down() };
        let takes_next = match self.rounding {
            // An odd last bit stands for the rest when the value is rounded again.
            _ if self.scalar != Scalar::F64 => value.to_bits() & 1 == 0,
            Rounding::Nearest => false,
            Rounding::Zero => next.abs() < value.abs(),
            Rounding::Down => error < 0.0,
            Rounding::Up => error > 0.0,
        };
        self.write(if takes_next { next } else { value })
    }

    fn sum(self, a: f64, b: f64) -> u64 {
        let sum = if self.rounding == Rounding::Down { -(-a - b) } else { a + b };
        if sum.is_infinite() && a.is_finite() && b.is_finite() {
            // Only f64 overflows here, and a rounding towards zero gives its largest value.
            let is_held = self.write_inexact(f64::MAX.copysign(sum), sum.signum());
            return if self.rounding == Rounding::Nearest { self.write(sum) } else { is_held };
        }
        let part = sum - a;
        self.write_inexact(sum, (a - (sum - part)) + (b - part))
    }
}

/// Applies an operation to both halves of its operands.
pub fn packed(one: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static) -> Arithmetic {
    boxed(move |operands| one(operands) & 0xffff | one(operands.map(|it| it >> 16)) << 16)
}

/// The commonest instructions, in the host's own arithmetic.
fn native(name: &str, format: Format) -> Option<Arithmetic> {
    let single = |bits: u64| f32::from_bits(bits as u32);
    let bits = |value: f32| if value.is_nan() { 0x7fff_ffff } else { value.to_bits().into() };
    let double = f64::from_bits;
    Some(match (name, format.scalar) {
        _ if format != (Format { scalar: format.scalar, ..Format::NEAREST }) => return None,
        ("add", Scalar::F32) => boxed(move |[a, b, ..]| bits(single(a) + single(b))),
        ("sub", Scalar::F32) => boxed(move |[a, b, ..]| bits(single(a) - single(b))),
        ("mul", Scalar::F32) => boxed(move |[a, b, ..]| bits(single(a) * single(b))),
        ("fma" | "mad", Scalar::F32) => {
            boxed(move |[a, b, c, _]| bits(single(a).mul_add(single(b), single(c))))
        }
        ("mul", Scalar::F64) => boxed(move |[a, b, ..]| (double(a) * double(b)).to_bits()),
        ("fma" | "mad", Scalar::F64) => {
            boxed(move |[a, b, c, _]| double(a).mul_add(double(b), double(c)).to_bits())
        }
        _ => return None,
    })
}

type One = Box<dyn Fn([u64; 4]) -> u64 + Send + Sync>;

fn extreme(opcode: &mut Opcode, format: Format) -> One {
    let (is_max, keeps_nan) = (opcode.name == "max", opcode.has("NaN"));
    Box::new(move |[a, b, ..]| {
        let [a, b] = [a, b].map(|it| format.read(it));
        format.write(match (a.is_nan(), b.is_nan()) {
            (true, _) | (_, true) if keeps_nan => f64::NAN,
            (true, _) => b,
            (_, true) => a,
            _ if a.total_cmp(&b).is_gt() == is_max => a,
            _ => b,
        })
    })
}

fn test(opcode: &mut Opcode, format: Format) -> Option<One> {
    let smallest = format.scalar.format()?.smallest_normal();
    let kind = opcode
        .any(&["finite", "infinite", "number", "notanumber", "normal", "subnormal"])?
        .to_owned();
    Some(Box::new(move |[a, ..]| {
        let size = format.read(a).abs();
        let is_subnormal = size > 0.0 && size < smallest;
        u64::from(match &*kind {
            "finite" => size.is_finite(),
            "infinite" => size.is_infinite(),
            "number" => !size.is_nan(),
            "notanumber" => size.is_nan(),
            "normal" => size.is_finite() && !is_subnormal,
            _ => is_subnormal,
        })
    }))
}

fn function(name: &str) -> Option<fn(f64) -> f64> {
    Some(match name {
        "abs" => f64::abs,
        "neg" => |x| -x,
        "rcp" => f64::recip,
        "sqrt" => f64::sqrt,
        "rsqrt" => |x| x.sqrt().recip(),
        "ex2" => f64::exp2,
        "lg2" => f64::log2,
        "sin" => f64::sin,
        "cos" => f64::cos,
        "tanh" => f64::tanh,
        _ => return None,
    })
}

pub fn of(opcode: &mut Opcode, of: Type) -> Option<Arithmetic> {
    let format = Format::take(opcode, of.float.filter(|it| !it.is_fp8())?);
    let (name, accuracy) = (opcode.name, opcode.any(&["approx", "full"]));
    let is_double = format.scalar == Scalar::F64;
    if let Some(native) = native(name, format) {
        return Some(native);
    }
    let one: One = match name {
        "add" => Box::new(move |[a, b, ..]| format.sum(format.read(a), format.read(b))),
        "sub" => Box::new(move |[a, b, ..]| format.sum(format.read(a), -format.read(b))),
        // The host has no wider type in which to see the error of the others.
        _ if is_double && format.rounding != Rounding::Nearest => return None,
        "mul" => Box::new(move |[a, b, ..]| format.write(format.read(a) * format.read(b))),
        "fma" | "mad" if !is_double => Box::new(move |[a, b, c, _]| {
            format.sum(format.read(a) * format.read(b), format.read(c))
        }),
        // It multiplies by a reciprocal, which is flushed to zero for the largest divisors.
        "div" if accuracy == Some("approx") => Box::new(move |[a, b, ..]| {
            let (a, b) = (format.read(a), format.read(b));
            format.write(if b.abs() > 2f64.powi(126) { a * 0f64.copysign(b) } else { a / b })
        }),
        // A quotient is flushed before it is rounded.
        "div" => Box::new(move |[a, b, ..]| {
            let quotient = format.read(a) / format.read(b);
            let is_flushed = format.flushes && quotient.abs() < f32::MIN_POSITIVE.into();
            format.write(if is_flushed { 0f64.copysign(quotient) } else { quotient })
        }),
        "min" | "max" => extreme(opcode, format),
        "testp" => test(opcode, format)?,
        "copysign" => {
            let sign = format.scalar.sign_bit();
            Box::new(move |[a, b, ..]| a & sign | b & !sign)
        }
        _ => {
            let function = function(name)?;
            Box::new(move |[a, ..]| format.write(function(format.read(a))))
        }
    };
    Some(if of.is_packed { packed(one) } else { Box::new(one) })
}
