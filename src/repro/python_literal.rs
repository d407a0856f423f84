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

/// NumPy has no bfloat16 and no fp8; float32 holds each of their values.
pub fn dtype(scalar: Scalar) -> String {
    match scalar {
        Scalar::Bool => "np.bool_".into(),
        Scalar::Bf16 | Scalar::F8E4M3 | Scalar::F8E5M2 => "np.float32".into(),
        _ if scalar.is_float() => format!("np.float{}", scalar.width()),
        _ => format!("np.{}int{}", if scalar.is_signed() { "" } else { "u" }, scalar.width()),
    }
}

/// The name of a type in PyTorch and JAX, and in NumPy if it has the type.
pub fn type_name(scalar: Scalar) -> String {
    match scalar {
        Scalar::Bf16 => "bfloat16".into(),
        Scalar::F8E4M3 => "float8_e4m3fn".into(),
        Scalar::F8E5M2 => "float8_e5m2".into(),
        Scalar::Bool => "bool".into(),
        _ => dtype(scalar).replace("np.", ""),
    }
}
