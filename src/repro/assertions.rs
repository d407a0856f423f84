//! Prints the Python that compares a function's results with the constants that the oracle worked out.

use super::right::{Ranges, Right};
use super::subject::Subject;
use super::{literal, python_literal as python};
use crate::model::element::Scalar;
use crate::model::lines::Lattice;
use crate::model::operator::Reduction;
use crate::oracle::Expected;

const MAX_ASSERTIONS: usize = 16;

/// The constants that say what is right for a result: a position, an integer, or the ends of a range.
fn constants(scalar: Scalar, right: &Right) -> Vec<String> {
    match (right.total.position, &right.total.lanes[0]) {
        (Some(position), _) => vec![position.index.to_string()],
        (_, Expected::Integer(bits)) => vec![python::value(scalar, *bits)],
        (_, expected) => expected.ends().into_iter().flatten().map(python::float).collect(),
    }
}

/// A condition that holds when `actual` is right. `constants` stand for those of any of `rights`.
fn is_right(subject: &Subject, rights: &[Right], actual: &str, constants: &[String]) -> String {
    let [low, high] = constants else { return equals(subject, actual, &constants[0]) };
    let ranges = Ranges::of(rights.iter().map(|right| &right.total.lanes[0]));
    let mut right = match ranges.0.iter().all(|[low, high]| low == high) {
        true => format!("{actual} == {high}"),
        false => format!("{low} <= {actual} <= {high}"),
    };
    if ranges.has_signed_zero() {
        right += &format!(" and np.signbit({actual}) in np.signbit([{low}, {high}])");
    }
    match ranges.0.iter().filter(|range| range[0].is_nan()).count() {
        0 => right,
        count if count == rights.len() => format!("np.isnan({actual})"),
        _ => format!("np.isnan({actual}) if np.isnan({low}) else {right}"),
    }
}

/// A condition that holds when an integer result is right. Unsigned arithmetic wraps, but a function
/// that works in a wider type need not.
fn equals(subject: &Subject, actual: &str, expected: &str) -> String {
    let Reduction { op, element, result, .. } = subject.target.reduction(&subject.case.variant);
    let is_unsigned = |scalar: Scalar| !scalar.is_signed() && !scalar.is_float();
    if !is_unsigned(result.scalar) || !op.fold().is_arithmetic() {
        return format!("{actual} == {expected}");
    }
    let wrapped = format!("{actual} % 2**{} == {expected}", result.scalar.width());
    let factors = u32::from(op.weighs_elements()) + u32::from(op.multiplies());
    let most = (element.scalar.mask().checked_pow(factors))
        .and_then(|term| term.checked_mul(subject.case.shape.size + 1))
        .filter(|&most| op.adds() && is_unsigned(element.scalar) && most <= i64::MAX as u64);
    most.map_or(wrapped.clone(), |most| {
        format!("0 <= {actual} <= {} and {wrapped}", most.max(result.scalar.mask()))
    })
}

/// The statements that hold the flat array `actual` to what is right, and return True if it is wrong.
pub fn checks(subject: &Subject, rights: &[Right]) -> Option<String> {
    let (position, cells) = (rights.first()?.total.position, subject.plan.outputs[0].cells);
    let Reduction { op, element, result, .. } = subject.target.reduction(&subject.case.variant);
    let ties = position.is_some_and(|position| position.any_equal);
    let is_float = result.scalar.is_float() && position.is_none();
    let row = |right: &Right| {
        let Lattice { at, len, stride, .. } = right.elements;
        let at = subject.case.offset + at;
        let line =
            if ties { format!(", x[{at}:{}:{stride}]", at + len * stride) } else { "".into() };
        format!(
            "({}, {}{line})",
            right.cell(subject, cells),
            constants(result.scalar, right).join(", ")
        )
    };
    // An extreme is one of the elements, so it must be right as it is returned.
    let value = match result.scalar {
        _ if !is_float || op.direction().is_some() && element == result => "actual.item(at)".into(),
        Scalar::Bf16 => "float(bf16(actual.item(at)))".into(),
        scalar => format!("float({}(actual.item(at)))", python::dtype(scalar)),
    };
    let names =
        if is_float { vec!["low".into(), "high".into()] } else { vec!["expected".to_owned()] };
    let (names, right) = match ties {
        true => (
            "expected, line".into(),
            "0 <= value < len(line) and value % 1 == 0 and \
             np.array_equal(line[int(value)], line[expected], equal_nan=True)"
                .into(),
        ),
        false => (names.join(", "), is_right(subject, rights, "value", &names)),
    };
    let words = match position {
        Some(_) => "position {expected}",
        None if is_float => "{low} to {high}",
        None => "{expected}",
    };
    Some(format!(
        "for at, {names} in {}:\n    value = {value}\n    if not ({right}):\n        \
         print(f\"result {{at}}: expected {words}, actual {{actual[at]}}\")\n        return True",
        literal::list('[', rights.iter().map(row), ']')
    ))
}

/// The conditions of a test to paste: one for the first wrong result, or one for each of a few
/// results if it is not known which was wrong.
pub fn assertions(subject: &Subject, rights: &[Right]) -> Vec<String> {
    let wrong = subject.failure.wrong.first().map(|it| (it.line, it.at.unwrap_or(0)));
    let chosen = match rights.iter().position(|it| Some((it.line, it.at)) == wrong) {
        Some(place) => &rights[place..=place],
        None => &rights[..rights.len().min(MAX_ASSERTIONS)],
    };
    let cells = subject.plan.outputs[0].cells;
    let scalar = subject.plan.buffers[cells.buffer].element.scalar;
    let assertion = |one: &[Right]| {
        let actual = format!("actual.reshape(-1)[{}].item()", one[0].cell(subject, cells));
        is_right(subject, one, &actual, &constants(scalar, &one[0]))
    };
    chosen.chunks(1).map(assertion).collect()
}
