//! Prints a reproducer in Python, for a function or for a command that speaks the protocol.

use anyhow::Result;
use itertools::Itertools;
use minijinja::context;

use super::cells::{self, Assignment, Values};
use super::subject::Subject;
use super::template::{Files, render};
use super::{literal, results, script, source};
use crate::backend::adapter;
use crate::model::adapter::{Adapter, Array, Call, Function, MODULE, Program};
use crate::model::api::Api;
use crate::model::case::Case;
use crate::model::element::{Bits, Scalar};
use crate::model::outcome::Verdict;
use crate::model::plan::Plan;
use crate::oracle::Expected;

const OPERANDS: [&str; 2] = ["x", "y"];

/// JSON's strings are Python's too.
fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn float(value: f64) -> String {
    format!("{value:?}").replace("NaN", "np.nan").replace("inf", "np.inf")
}

fn value(scalar: Scalar, bits: Bits) -> String {
    if scalar.is_float() { float(scalar.float(bits)) } else { scalar.integer(bits).to_string() }
}

/// NumPy has no bfloat16; float32 holds each of its values.
fn dtype(scalar: Scalar) -> String {
    match scalar {
        Scalar::Bool => "np.bool_".into(),
        Scalar::Bf16 => "np.float32".into(),
        _ if scalar.is_float() => format!("np.float{}", scalar.width()),
        _ => format!("np.{}int{}", if scalar.is_signed() { "" } else { "u" }, scalar.width()),
    }
}

fn assign(name: &str, scalar: Scalar, assignment: &Assignment) -> String {
    let Assignment { first, stride, count, ref values } = *assignment;
    let values = match *values {
        Values::Same(bits) if count == 1 => {
            return format!("{name}[{first}] = {}", value(scalar, bits));
        }
        Values::Same(bits) => value(scalar, bits),
        Values::List(ref list) => {
            let text = literal::list('[', list.iter().map(|&bits| value(scalar, bits)), ']');
            let repeated = format!("np.resize(np.array({text}, {name}.dtype), {count})");
            if count > list.len() as u64 { repeated } else { text }
        }
        Values::Ramp(start, step) if scalar.is_float() => {
            format!("{} + {} * np.arange({count})", value(scalar, start), value(scalar, step))
        }
        Values::Ramp(start, step) => format!(
            "(np.arange({count}, dtype=np.uint64) * np.uint64({step}) + np.uint64({start})) & {:#x}",
            scalar.mask()
        ),
    };
    let step = if stride == 1 { String::new() } else { format!(":{stride}") };
    format!("{name}[{first}:{}{step}] = {values}", first + stride * count.saturating_sub(1) + 1)
}

/// Where a command finds an operand's buffer in shared memory: on a page, with one spare before it.
fn shared_at(plan: &Plan, operand: usize) -> u64 {
    4096 + operand as u64 * (plan.buffers[0].guarded_bytes() + 4096).next_multiple_of(4096)
}

/// The statements that make a case's inputs, and their copies that the library gets.
fn inputs(subject: &Subject, case: &Case, plan: &Plan, array: Option<Array>) -> Vec<String> {
    let mut lines = Vec::new();
    for (operand, name) in OPERANDS.iter().take(case.variant.op.operands()).enumerate() {
        let (buffer, scalar) = (&plan.buffers[operand], case.variant.element.scalar);
        let (length, poison) =
            (buffer.lead + buffer.count + subject.guard(buffer), value(scalar, buffer.poison));
        lines.push(format!(
            "{name} = np.full({length}, {poison}, {})  # What stays of this is poison.",
            dtype(scalar)
        ));
        lines.extend(cells::assignments(buffer, case).iter().map(|it| assign(name, scalar, it)));
        let (bf16, at) = (scalar == Scalar::Bf16, shared_at(plan, operand));
        let sent = match array {
            None if bf16 => format!(
                "share((({name}.view(np.uint32) + 0x7FFF + ({name}.view(np.uint32) >> 16) % 2) >> 16).astype(np.uint16), {at})"
            ),
            None => format!("share({name}, {at})"),
            Some(Array::Numpy) => format!("{name}.copy()"),
            Some(Array::Cupy) => format!("cupy.asarray({name})"),
            Some(Array::Pyopencl) => format!("pyopencl.array.to_device(queue, {name})"),
            Some(Array::Torch) => {
                let cuda = if subject.device.api == Api::Cuda { ", device=\"cuda\"" } else { "" };
                format!("torch.tensor({name}{cuda}){}", if bf16 { ".bfloat16()" } else { "" })
            }
        };
        lines.push(format!("sent_{name} = {sent}"));
    }
    lines
}

fn call_function(function: &Function, case: &Case, call: &Call) -> String {
    let window = |name| format!("sent_{name}[{}:{}]", case.offset, case.offset + case.shape.size);
    let argument = |(name, given): &(String, String)| match given.as_str() {
        "wg" => format!(", {name}={}", case.shape.wg),
        "op" => format!(", {name}=\"{}\"", case.variant.op),
        "y" if case.variant.op.operands() == 2 => format!(", {name}={}", window("y")),
        _ => match call.params.iter().find(|param| param.0 == *given) {
            Some((_, value)) => format!(", {name}={value}"),
            None => format!(", {name}=None"),
        },
    };
    let arguments = function.arguments.iter().map(argument).join("");
    format!("actual = library_call.{}({}{arguments})", function.name, window("x"))
}

/// `length` is that of the shared memory.
fn call_command(subject: &Subject, case: &Case, plan: &Plan, length: u64) -> String {
    let (input, operands) = (&plan.buffers[0], case.variant.op.operands());
    let start = |operand| shared_at(plan, operand) + input.lead * input.element.bytes();
    let starts = [start(0), if operands == 2 { start(1) } else { 0 }];
    let request = string(&adapter::request(plan, subject.guard(input), length, starts));
    let result = plan.buffers[operands].element.scalar;
    match result {
        Scalar::Bf16 => {
            format!("actual = np.uint32(int(ask({request}, np.uint16)) << 16).view(np.float32)")
        }
        _ => format!("actual = ask({request}, {})", dtype(result)),
    }
}

/// A condition that holds when `actual` is wrong, and the right result in words.
fn check(subject: &Subject) -> Option<(String, String)> {
    let (case, expectation) = (subject.case, results::expectation(subject)?);
    if let Some(position) = expectation.position {
        let (at, lead, size) = (position.index, case.offset, case.shape.size);
        let same =
            format!("np.array_equal(x[{lead} + int(actual)], x[{}], equal_nan=True)", lead + at);
        return Some(match position.any_equal {
            true => (
                format!("not (0 <= actual < {size} and {same})"),
                format!("position {at} or that of an equal element"),
            ),
            false => (format!("actual != {at}"), format!("position {at}")),
        });
    }
    let (acc, expected) =
        (subject.target.reduction(&case.variant).acc.scalar, &expectation.lanes[0]);
    let rounded = format!("float({}(actual))", dtype(acc));
    let wrong = match expected {
        Expected::Integer(bits) if acc == Scalar::Bool => format!("bool(actual) != {bits}"),
        Expected::Integer(bits) => format!("int(actual) % 2**{} != {bits}", acc.width()),
        // The text of a float tells the zeros apart, and makes NaN equal to NaN.
        Expected::Float(values) => {
            format!(
                "repr({rounded}) not in map(repr, [{}])",
                values.iter().map(|&it| float(it)).join(", ")
            )
        }
        Expected::Near { value, bound } => {
            format!("not abs({rounded} - {}) <= {}", float(*value), float(*bound))
        }
    };
    Some((wrong, results::in_words(acc, expected)))
}

pub fn print(subject: &Subject, adapter: &Adapter) -> Result<Files> {
    let function =
        if let Program::Python(function) = &adapter.program { Some(function) } else { None };
    let array = function.map(|function| function.array.unwrap_or(Array::Numpy));
    let shared_bytes = subject.cases().map(|(_, plan)| shared_at(plan, 2)).fold(0, u64::max);
    let cases = subject.cases().map(|(case, plan)| {
        let call = match function.zip(plan.call()) {
            Some((function, call)) => call_function(function, case, call),
            None => call_command(subject, case, plan, shared_bytes),
        };
        inputs(subject, case, plan, array).into_iter().chain([call]).join("\n")
    });
    let (case, input) = (subject.case, &subject.plan.buffers[0]);
    let guarded =
        if subject.failure.verdict == Verdict::Overrun { case.variant.op.operands() } else { 0 };
    let (wrong, expected) = check(subject).unzip();
    let (file, source, command) = match &adapter.program {
        Program::Command(words) => {
            ("foldfuzz.py", MODULE.into(), words.iter().map(|it| string(it)).join(", "))
        }
        _ => ("library_call.py", source::unmarked(&adapter.source), String::new()),
    };
    let values = context! {
        cases => cases.collect_vec(),
        array => array.map(|array| array.to_string()),
        shared_bytes,
        guarded => OPERANDS[..guarded].to_vec(),
        lead => input.lead,
        end => input.lead + input.count,
        poison => match input.element.scalar {
            Scalar::Bool => format!("bool({})", input.poison),
            Scalar::Bf16 if function.is_none() => input.poison.to_string(),
            scalar => value(scalar, input.poison),
        },
        command,
        wrong,
        expected,
        ..subject.values()
    };
    Ok(vec![
        (file.into(), source),
        ("repro.py".into(), render(include_str!("templates/python.jinja"), &values)?),
        script::for_library(subject, adapter, "repro.py")?,
    ])
}
