//! Types, values and text as Python writes them.

use crate::model::element::{Bits, Scalar};

/// JSON's strings are Python's too.
pub fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

pub fn float(value: f64) -> String {
    format!("{value:?}").replace("NaN", "np.nan").replace("inf", "np.inf")
}

pub fn value(scalar: Scalar, bits: Bits) -> String {
    if scalar.is_float() { float(scalar.float(bits)) } else { scalar.integer(bits).to_string() }
}

/// NumPy has no bfloat16; float32 holds each of its values.
pub fn dtype(scalar: Scalar) -> String {
    match scalar {
        Scalar::Bool => "np.bool_".into(),
        Scalar::Bf16 => "np.float32".into(),
        _ if scalar.is_float() => format!("np.float{}", scalar.width()),
        _ => format!("np.{}int{}", if scalar.is_signed() { "" } else { "u" }, scalar.width()),
    }
}
