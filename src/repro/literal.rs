//! Values and text as C writes them.

use std::fmt::Write;

use crate::model::element::{Bits, Scalar};

/// An expression for a value's bits that shows the value, such as `f32(2.5f)`.
pub fn bits(scalar: Scalar, bits: Bits) -> String {
    let value = scalar.float(bits);
    match scalar {
        _ if scalar.is_nan(bits) => format!("{bits:#x}ull"),
        Scalar::F64 => format!("f64({})", double(value)),
        _ if scalar.is_float() && value.is_finite() => format!("{scalar}({:?}f)", value as f32),
        _ if scalar.is_float() => format!("{scalar}({})", double(value)),
        _ if scalar.integer(bits).abs() > 1 << 24 => format!("{bits:#x}"),
        _ => integer(scalar.integer(bits)),
    }
}

/// An integer that initialises a `u64` without narrowing.
pub fn integer(value: i128) -> String {
    if (0..1 << 63).contains(&value) { value.to_string() } else { format!("{value}ull") }
}

pub fn double(value: f64) -> String {
    match value {
        _ if value.is_nan() => "NAN".into(),
        f64::INFINITY => "INFINITY".into(),
        f64::NEG_INFINITY => "-INFINITY".into(),
        _ => format!("{value:?}"),
    }
}

/// The host's type for values of `scalar`; every float is widened.
pub fn host_type(scalar: Scalar) -> String {
    match scalar {
        _ if scalar.is_float() => "double".into(),
        _ if scalar.is_signed() => format!("int{}_t", scalar.width()),
        _ => format!("uint{}_t", scalar.width()),
    }
}

/// The value of an expression that gives bits.
pub fn value(scalar: Scalar, bits: &str) -> String {
    match scalar {
        Scalar::Bool => format!("!!{bits}"),
        _ if scalar.is_float() => format!("from_{scalar}({bits})"),
        _ => format!("({}){bits}", host_type(scalar)),
    }
}

/// The functions that [`bits`] and [`value`] call, each with its name.
pub fn conversions() -> Vec<(String, String)> {
    let mut functions = Vec::new();
    for scalar in [Scalar::F16, Scalar::Bf16, Scalar::F32, Scalar::F64] {
        let (to, from) = if scalar.bytes() == 2 { short_float(scalar) } else { float(scalar) };
        functions.extend([(scalar.to_string(), to), (format!("from_{scalar}"), from)]);
    }
    functions
}

fn float(scalar: Scalar) -> (String, String) {
    let name = if scalar == Scalar::F32 { "float" } else { "double" };
    (
        format!(
            "static u64 {scalar}({name} x) {{ u64 bits = 0; memcpy(&bits, &x, sizeof x); return bits; }}"
        ),
        format!(
            "static double from_{scalar}(u64 bits) {{ {name} x; memcpy(&x, &bits, sizeof x); return x; }}"
        ),
    )
}

/// C has no portable 16-bit float, so these work on the fields.
fn short_float(scalar: Scalar) -> (String, String) {
    let format = scalar.format().expect("it is a float");
    let (fraction, bias) = (format.precision - 1, format.max_exponent);
    let (infinity, least) = (scalar.of_float(f64::INFINITY), bias - 1);
    let to = format!(
        "static u64 {scalar}(double x) {{ int e = ilogb(fmin(fmax(fabs(x), 0x1p-{least}), 0x1p{bias}));\n    \
         return fmin({infinity:#x}, ((e + {least}) << {fraction}) + rint(ldexp(fabs(x), {fraction} - e))) + \
         (signbit(x) ? 0x8000 : 0); }}"
    );
    let from = format!(
        "static double from_{scalar}(u64 bits) {{ int m = bits & 0x7fff, e = m >> {fraction} ? (m >> {fraction}) - 1 : 0;\n    \
         return (bits >> 15 ? -1 : 1) * (m > {infinity:#x} ? NAN : m == {infinity:#x} ? INFINITY : \
         ldexp(m - (e << {fraction}), e - {})); }}",
        least + fraction
    );
    (to, from)
}

/// A string literal that holds any text.
pub fn string(text: &str) -> String {
    let mut literal = String::from('"');
    for byte in text.bytes() {
        match byte {
            // A question mark could start a trigraph.
            b'"' | b'\\' | b'?' => literal.extend(['\\', byte.into()]),
            b' '..=b'~' => literal.push(byte.into()),
            _ => write!(literal, "\\{byte:03o}").expect("a string takes any text"),
        }
    }
    literal + "\""
}

/// A comment of one line, which no text can end or carry into the next.
pub fn comment(text: &str) -> String {
    format!("// {}.", text.replace(char::is_control, " "))
}
