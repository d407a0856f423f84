//! Prints the C that folds a case's partial results and compares them with the right ones.

use itertools::Itertools;

use super::subject::Subject;
use super::{literal, steps};
use crate::model::element::Scalar;
use crate::model::operator::{NanPolicy, Operator, Reduction, Ties};
use crate::model::plan::{Cells, Contents, Plan};
use crate::oracle::{self, Expected, Position};

/// The statements that judge the failing case; none if no sound check exists for it.
pub fn print(subject: &Subject) -> Vec<String> {
    let (case, plan) = (subject.case, &subject.plan);
    let reduction = subject.target.reduction(&case.variant);
    let Ok(expectation) = oracle::expect(&reduction, &case.input, case.shape.size) else {
        return Vec::new();
    };
    let mut steps = Vec::new();
    if let Some(cells) = plan.values {
        let lanes = &expectation.lanes;
        steps.extend(fold(&reduction, plan, cells, lanes.len(), expectation.skip_nan));
        steps.extend(lanes.iter().enumerate().map(|(lane, expected)| match lanes.len() {
            1 => compare(reduction.acc.scalar, expected, "actual", ""),
            _ => {
                let (actual, label) = (format!("actual[{lane}]"), format!("component {lane}: "));
                compare(reduction.acc.scalar, expected, &actual, &label)
            }
        }));
    }
    if let (Some(cells), Some(position)) = (plan.positions, expectation.position) {
        steps.extend(locate(&reduction, plan, cells, case.shape.size, position));
    }
    steps
}

fn fold(
    reduction: &Reduction,
    plan: &Plan,
    cells: Cells,
    lanes: usize,
    skip_nan: bool,
) -> Vec<String> {
    let (op, acc) = (reduction.op, reduction.acc.scalar);
    let element = plan.buffers[cells.buffer].element;
    let (host, identity) = (literal::host_type(acc), op.identity(acc, true));
    let identity = match acc.is_float() {
        true => literal::double(acc.float(identity)),
        false => format!("({host}){}", literal::integer(acc.integer(identity))),
    };
    let each = format!("for (u64 i = 0; i < {}; i++)", cells.count);
    let (start, each, actual) = match lanes {
        1 => (format!("{host} actual = {identity};"), each, "actual"),
        _ => (
            format!("{host} actual[] = {{{}}};", vec![identity; lanes].join(", ")),
            format!("for (int lane = 0; lane < {lanes}; lane++) {each}"),
            "actual[lane]",
        ),
    };
    let cell = steps::cell(element, if lanes == 1 { "0" } else { "lane" });
    let bits = format!("result({}, {cell})", steps::name(plan, cells.buffer));
    let skip = if skip_nan && acc.is_float() { "if (!isnan(x)) " } else { "" };
    let x = literal::value(element.scalar, &bits);
    vec![
        start,
        format!("{each} {{ {host} x = {x};"),
        format!("    {skip}{} }}", combine(op, acc, actual)),
    ]
}

/// A statement that folds `x` into `actual`.
fn combine(op: Operator, acc: Scalar, actual: &str) -> String {
    let sign = match op {
        Operator::Product => "*",
        Operator::And => "&",
        Operator::Or => "|",
        Operator::Xor => "^",
        Operator::Min | Operator::Argmin => "<",
        Operator::Max | Operator::Argmax => ">",
        _ => "+",
    };
    match op.direction() {
        Some(direction) if acc.is_float() => {
            let zero = if direction > 0 { "!signbit(x)" } else { "signbit(x)" };
            format!("if (isnan(x) || x {sign} {actual} || (x == {actual} && {zero})) {actual} = x;")
        }
        Some(_) => format!("if (x {sign} {actual}) {actual} = x;"),
        None if op == Operator::Compose => {
            let half = acc.width() / 2;
            let (m, low) = (format!("(u64)(x >> {half})"), (1u64 << half) - 1);
            format!(
                "{actual} = ({actual} >> {half}) * {m} << {half} | (({actual} * {m} + x) & {low:#x});"
            )
        }
        None if acc.is_float() => format!("{actual} {sign}= x;"),
        // Unsigned arithmetic wraps where signed would be undefined.
        None => format!("{actual} {sign}= (u64)x;"),
    }
}

fn compare(acc: Scalar, expected: &Expected, actual: &str, label: &str) -> String {
    let (right, text) = match expected {
        Expected::Integer(bits) => {
            let value = literal::integer(acc.integer(*bits));
            (format!("(u64){actual} == {value}"), acc.show(*bits))
        }
        Expected::Float(values) => {
            let mut tests = values.iter().map(|&value| match value {
                _ if value.is_nan() => format!("isnan({actual})"),
                0.0 => format!("f64({actual}) == f64({value:?})"),
                _ => format!("{actual} == {}", literal::double(value)),
            });
            let mut texts = values.iter().map(|value| Scalar::F64.show(value.to_bits()));
            (tests.join(" || "), texts.join(" or "))
        }
        Expected::Near { value, bound } => (
            format!("fabs({actual} - {}) <= {}", literal::double(*value), literal::double(*bound)),
            format!("{value:?} within {bound:.2e}"),
        ),
    };
    let (format, cast) = match acc {
        _ if acc.is_float() => ("%.17g", ""),
        _ if acc.is_signed() => ("%lld", "(long long)"),
        _ => ("%llu", "(u64)"),
    };
    format!("JUDGE({right}, \"{label}expected {text}, actual {format}\\n\", {cast}{actual});")
}

/// Picks the winning candidate position and compares it with the right one.
fn locate(
    reduction: &Reduction,
    plan: &Plan,
    cells: Cells,
    size: u64,
    right: Position,
) -> Vec<String> {
    let is_input = |contents| matches!(contents, Contents::Input { .. });
    let Some(input) = plan.buffers.iter().position(|buffer| is_input(buffer.contents)) else {
        return Vec::new();
    };
    let (scalar, candidates) = (reduction.element.scalar, &plan.buffers[cells.buffer]);
    let (host, input) = (literal::host_type(scalar), steps::name(plan, input));
    let element = |at: &str| literal::value(scalar, &format!("initial({input}, {at})"));
    let bits = format!("result({}, i)", steps::name(plan, cells.buffer));
    let mut wins = format!("x {} y", if reduction.op == Operator::Argmax { '>' } else { '<' });
    let mut same = "x == y".to_owned();
    if let Some(nan) = reduction.nan.filter(|_| scalar.is_float()) {
        wins += if nan == NanPolicy::Ignore {
            " || (y != y && x == x)"
        } else {
            " || (x != x && y == y)"
        };
        same = "(x == y || (x != x && y != y))".into();
    }
    let order = if reduction.ties == Ties::Last { '>' } else { '<' };
    let Position { index, any_equal } = right;
    let (test, others) = match any_equal {
        true => (format!("best < {size} && {same}"), " or that of an equal element"),
        false => (format!("best == {index}"), ""),
    };
    let at = literal::value(candidates.element.scalar, &bits);
    let equal =
        format!("if (best < {size}) x = {}, y = {};", element("best"), element(&index.to_string()));
    let steps = [
        format!("u64 best = -1; {host} x = 0, y = 0;"),
        format!("for (u64 i = 0; i < {}; i++) {{ u64 at = (long long){at};", cells.count),
        format!(
            "    if (at >= {size} && {bits} == {:#x}) {{ best = at; break; }} /* never written */",
            candidates.poison
        ),
        format!(
            "    if (at < {size}) x = {}, y = best < {size} ? {} : x; else continue;",
            element("at"),
            element("best")
        ),
        format!("    if (best >= {size} || {wins} || ({same} && at {order} best)) best = at; }}"),
    ];
    let verdict = format!(
        "JUDGE({test}, \"expected position {index}{others}, actual %lld\\n\", (long long)best);"
    );
    steps.into_iter().chain(any_equal.then_some(equal)).chain([verdict]).collect()
}
