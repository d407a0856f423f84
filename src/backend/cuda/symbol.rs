//! Reads what a CUDA kernel's mangled name says about its parameters.

use crate::backend::signature::{Parameter, Passing, built_in_type};
use crate::model::api::Api;

/// The parameters of a kernel, from its symbol and the `sizes` that the driver gives.
pub fn parameters(symbol: &str, sizes: Option<Vec<u64>>) -> Option<Vec<Parameter>> {
    let declared = types(symbol).map(|types| types.into_iter().map(parameter).collect::<Vec<_>>());
    let Some(sizes) = sizes else { return declared };
    let mut declared = declared.filter(|all| all.len() == sizes.len()).into_iter().flatten();
    let sized = |bytes| {
        let unnamed = || Parameter { text: format!("{bytes} bytes"), ..Parameter::default() };
        Parameter { bytes: Some(bytes), ..declared.next().unwrap_or_else(unnamed) }
    };
    Some(sizes.into_iter().map(sized).collect())
}

fn parameter(text: String) -> Parameter {
    let pointer = text.trim_end_matches(|c: char| c.is_alphabetic() || " _".contains(c));
    let known = built_in_type(&text, Api::Cuda);
    // A structure may wrap a pointer, so its kind stays unknown.
    let (passing, bytes) = match known {
        _ if pointer.ends_with('*') => (Some(Passing::Global), Some(8)),
        Some((scalar, slots)) => (Some(Passing::Value), Some(scalar.bytes() * slots)),
        None => (None, None),
    };
    Parameter { text, passing, bytes, scalar: known.map(|(scalar, _)| scalar) }
}

/// The parameter types in a mangled name. An `extern "C"` name has none.
fn types(symbol: &str) -> Option<Vec<String>> {
    if !symbol.starts_with("_Z") {
        return None;
    }
    let text = cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok()?;
    let text = text.strip_suffix(')')?;
    let (mut types, mut depth, mut end) = (Vec::new(), 0, text.len());
    for (at, c) in text.char_indices().rev() {
        match c {
            ',' | '(' if depth == 0 => {
                types.insert(0, text[at + 1..end].trim().to_owned());
                end = at;
                if c == '(' {
                    types.retain(|name| !name.is_empty() && name != "void");
                    return Some(types);
                }
            }
            ')' | '>' => depth += 1,
            '(' | '<' => depth -= 1,
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::element::Scalar;

    #[test]
    fn a_template_instance_tells_its_pointers_and_values() {
        let found = parameters("_Z6reduceIfLj256EEvPKT_PS0_j", Some(vec![8, 8, 4])).unwrap();
        let found: Vec<_> =
            found.iter().map(|it| (it.passing.unwrap(), it.scalar.unwrap())).collect();
        let pointer = (Passing::Global, Scalar::F32);
        assert_eq!(found, [pointer, pointer, (Passing::Value, Scalar::U32)]);
    }

    #[test]
    fn a_c_name_tells_only_what_the_driver_does() {
        assert_eq!(parameters("f", None), None);
        assert_eq!(parameters("f", Some(vec![4])).unwrap()[0].text, "4 bytes");
    }
}
