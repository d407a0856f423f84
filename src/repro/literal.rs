//! Types, values and text as C writes them.

use std::fmt::Write;

use itertools::Itertools;

use crate::model::element::{Bits, Scalar};

/// The type that holds `scalar` on the host. A shorter float than f32 is held as its bits.
pub fn host_type(scalar: Scalar) -> String {
    match scalar {
        Scalar::F32 => "float".into(),
        Scalar::F64 => "double".into(),
        _ => format!("{}int{}_t", if scalar.is_signed() { "" } else { "u" }, scalar.width()),
    }
}

pub fn is_short_float(scalar: Scalar) -> bool {
    scalar.is_float() && scalar.bytes() < 4
}

/// A constant of [`host_type`] that has these bits.
pub fn constant(scalar: Scalar, bits: Bits) -> String {
    let value = scalar.float(bits);
    match (scalar, scalar.format()) {
        (_, None) if scalar.integer(bits) == i64::MIN.into() => "INT64_MIN".into(),
        (_, None) if scalar.integer(bits) > 1 << 24 => format!("{bits:#x}"),
        (_, None) => scalar.integer(bits).to_string(),
        _ if is_short_float(scalar) && value.is_nan() || scalar.is_fp8() => format!("{bits:#x}"),
        (Scalar::F16 | Scalar::Bf16, _) => format!("{scalar}({})", double(value)),
        (_, Some(format)) if value.is_nan() && bits != scalar.of_float(f64::NAN) => {
            let (payload, quiet) = (format.fraction_mask() >> 1, 1 << (format.precision - 2));
            let sign = if bits & scalar.sign_bit() == 0 { "" } else { "-" };
            let kind = if bits & quiet == 0 { "nans" } else { "nan" };
            let suffix = if scalar == Scalar::F32 { "f" } else { "" };
            format!("{sign}__builtin_{kind}{suffix}(\"{:#x}\")", bits & payload)
        }
        (Scalar::F32, _) if value.is_finite() => format!("{:?}f", value as f32),
        _ => double(value),
    }
}

pub fn double(value: f64) -> String {
    format!("{value:?}").replace("NaN", "NAN").replace("inf", "INFINITY")
}

/// The number that a cell of [`host_type`] stands for.
pub fn number(scalar: Scalar, cell: &str) -> String {
    match scalar {
        Scalar::Bool => format!("!!{cell}"),
        _ if is_short_float(scalar) => format!("from_{scalar}({cell})"),
        _ => cell.into(),
    }
}

/// Items between brackets, eight to a line if there are more. This suits Python too.
pub fn list(open: char, items: impl Iterator<Item = String>, close: char) -> String {
    let lines = items.chunks(8).into_iter().map(|mut line| line.join(", ")).collect_vec();
    match &lines[..] {
        [line] => format!("{open}{line}{close}"),
        _ => format!("{open}\n    {},\n{close}", lines.join(",\n    ")),
    }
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
