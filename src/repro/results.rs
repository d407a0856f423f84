//! Prints the C that compares a case's results with the constants that the oracle worked out.

use itertools::Itertools;
use minijinja::{Value, context};

use super::cells::place;
use super::literal::{self, constant, double};
use super::right::{self, in_words};
use super::subject::Subject;
use super::{buffers, tables};
use crate::model::element::Scalar;
use crate::model::operator::{Gives, Operator};
use crate::model::plan::{Cells, Contents};
use crate::oracle::{Expected, Position, Total};

/// Each buffer to read back, with the statements that then check it. Positions come first, while
/// the host's copy of the input is as it was.
pub fn print(subject: &Subject) -> Vec<Value> {
    let (plan, rights) = (&subject.plan, right::results(subject));
    let Some(first) = rights.first().map(|right| &right.total) else { return Vec::new() };
    let single = subject.target.is_single()
        && !subject.case.shape.is_padded()
        && !subject.case.variant.op.is_fused();
    let positions = plan.positions.zip(first.position).map(|(cells, right)| match single {
        true => (cells, check_position(subject, cells, right)),
        false => (cells, tables::check_positions(subject, cells, &rights)),
    });
    let values = right::values(subject).map(|cells| match single {
        true => (
            cells,
            (0..first.lanes.len()).map(|lane| check_value(subject, cells, first, lane)).join("\n"),
        ),
        false => (cells, tables::check_values(subject, cells, &rights)),
    });
    let result = |(Cells { buffer, count, .. }, statements): (Cells, String)| {
        let bytes =
            (plan.buffers[buffer].lead + count).max(1) * plan.buffers[buffer].element.bytes();
        context! { name => buffers::name(plan, buffer), bytes, statements }
    };
    positions.into_iter().chain(values).map(result).collect()
}

pub fn fail_if(wrong: &str, print: &str) -> String {
    format!("if ({wrong}) {{\nprintf({print});\nreturn 1;\n}}")
}

/// The type in which a result is held, and how it is printed: the format, and a cast to suit it.
pub fn printed(acc: Scalar) -> (String, &'static str, &'static str) {
    match acc {
        _ if acc.is_float() => ("double".into(), "%.17g", ""),
        _ if acc.is_signed() => (literal::host_type(acc), "%lld", "(long long)"),
        _ => (literal::host_type(acc), "%llu", "(unsigned long long)"),
    }
}

/// The statements that declare `actual` as one result. `at` words the place of its only cell, or of
/// the partial result that a counter names.
pub fn fold(
    subject: &Subject,
    cells: Cells,
    actual: &str,
    at: &dyn Fn(Option<&str>) -> String,
    skip_nan: bool,
) -> String {
    let (acc, op) =
        (subject.plan.buffers[cells.buffer].element.scalar, subject.case.variant.op.joined_by());
    let (name, host) = (buffers::name(&subject.plan, cells.buffer), printed(acc).0);
    let cell = |counter| literal::number(acc, &format!("{name}[{}]", at(counter)));
    let totals = subject.target.reduction(&subject.case.variant).gives == Gives::Total;
    let (width, skip_nan) = (right::width(subject, cells), skip_nan && acc.is_float() && totals);
    if width == 1 && !skip_nan {
        return format!("{host} {actual} = {};", cell(None));
    }
    let identity = op.identity(acc, true);
    let identity =
        if acc.is_float() { double(acc.float(identity)) } else { constant(acc, identity) };
    let skip = if skip_nan { "if (isnan(partial)) continue;\n" } else { "" };
    format!(
        "{host} {actual} = {identity};\nfor (size_t i = 0; i < {width}; i++) {{\n\
         {host} partial = {};\n{skip}{}\n}}",
        cell(Some("i")),
        combine(op, acc, actual)
    )
}

fn check_value(subject: &Subject, cells: Cells, total: &Total, lane: usize) -> String {
    let buffer = &subject.plan.buffers[cells.buffer];
    let (acc, slots) = (buffer.element.scalar, buffer.element.slots());
    let first = buffer.lead * slots + lane as u64;
    let (actual, label) = match total.lanes.len() {
        1 => ("actual".into(), String::new()),
        _ => (format!("actual{lane}"), format!("component {lane}: ")),
    };
    let at = |counter: Option<&str>| counter.map_or(first.to_string(), |i| place(first, slots, i));
    let fold = fold(subject, cells, &actual, &at, total.skip_nan);
    let (expected, (_, format, cast)) = (&total.lanes[lane], printed(acc));
    let words = in_words(acc, expected);
    let print = format!("\"{label}expected {words}, actual {format}\\n\", {cast}{actual}");
    format!("{fold}\n{}", fail_if(&differs(acc, expected, &actual), &print))
}

/// The statements that fold `partial` into `actual`.
fn combine(op: Operator, acc: Scalar, actual: &str) -> String {
    let (order, zero) = if op.direction() == Some(1) { ('>', "!") } else { ('<', "") };
    // Unsigned arithmetic wraps where signed would be undefined.
    let operand = if acc.is_float() { "partial" } else { "(uint64_t)partial" };
    match op {
        _ if op.direction().is_some() && acc.is_float() => format!(
            "if (isnan(partial) || partial {order} {actual}) {actual} = partial;\n\
             if (partial == {actual} && {zero}signbit(partial)) {actual} = partial; // -0 is below 0."
        ),
        _ if op.direction().is_some() => {
            format!("if (partial {order} {actual}) {actual} = partial;")
        }
        Operator::Compose => {
            let (half, low) = (acc.width() / 2, acc.mask() >> (acc.width() / 2));
            format!(
                "uint64_t factor = partial >> {half};\n\
                 {actual} = ({actual} >> {half}) * factor << {half} | (({actual} * factor + partial) & {low:#x});"
            )
        }
        Operator::And => format!("{actual} &= partial;"),
        Operator::Or => format!("{actual} |= partial;"),
        Operator::Xor => format!("{actual} ^= partial;"),
        Operator::Product => format!("{actual} *= {operand};"),
        _ => format!("{actual} += {operand};"),
    }
}

/// A condition that holds when `actual` is wrong.
fn differs(acc: Scalar, expected: &Expected, actual: &str) -> String {
    match expected {
        Expected::Integer(bits) => format!("{actual} != {}", constant(acc, *bits)),
        Expected::Near { .. } => {
            let [low, high] = right::range(expected).map(double);
            format!("!({actual} >= {low} && {actual} <= {high})")
        }
        Expected::Float(values) => match values[..] {
            [zero] if zero == 0.0 => {
                let not = if zero.is_sign_negative() { "!" } else { "" };
                format!("{actual} != 0 || {not}signbit({actual})")
            }
            [nan] if nan.is_nan() => format!("!isnan({actual})"),
            _ => {
                values.iter().dedup().map(|&it| format!("{actual} != {}", double(it))).join(" && ")
            }
        },
    }
}

/// The right position beats every other, so the host need only look for it among the candidates.
fn check_position(subject: &Subject, cells: Cells, right: Position) -> String {
    let (Subject { plan, case, .. }, index) = (subject, right.index);
    let (name, candidates) = (buffers::name(plan, cells.buffer), &plan.buffers[cells.buffer]);
    let input = plan.buffers.iter().position(|it| matches!(it.contents, Contents::Input { .. }));
    let (mut test, mut words) = (format!("at == {index}"), format!("position {index}"));
    if let Some(input) = input.filter(|_| right.any_equal) {
        let (buffer, scalar) = (&plan.buffers[input], case.variant.element.scalar);
        let cell = format!("{}[{}]", buffers::name(plan, input), place(buffer.lead, 1, "at"));
        let (cell, winner) = (literal::number(scalar, &cell), case.input.at(scalar, 0, index));
        let equal = match scalar.float(winner) {
            value if value.is_nan() => format!("isnan({cell})"),
            value if scalar.is_float() => format!("{cell} == {}", double(value)),
            _ => format!("{cell} == {}", constant(scalar, winner)),
        };
        test = format!("at < {} && {equal}", case.shape.size);
        words += " or that of an equal element";
    }
    if cells.count == 1 {
        let print = format!("\"expected {words}, actual %lld\\n\", (long long)at");
        return format!("uint64_t at = {name}[0];\n{}", fail_if(&format!("!({test})"), &print));
    }
    let poison = constant(candidates.element.scalar, candidates.poison);
    let unwritten = format!("at >= {} && {name}[i] == {poison}", case.shape.size);
    format!(
        "int found = 0;\nfor (size_t i = 0; i < {}; i++) {{\nuint64_t at = {name}[i];\n\
         if ({test}) found = 1;\n{}\n}}\n{}",
        cells.count,
        fail_if(&unwritten, &format!("\"`{name}[%zu]` was never written\\n\", i")),
        fail_if("!found", &format!("\"expected {words} in `{name}`\\n\""))
    )
}
