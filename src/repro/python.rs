//! Prints a reproducer in Python, for a function or for a command that speaks the protocol.

use itertools::Itertools;
use minijinja::context;
use regex::Regex;

use super::subject::Subject;
use super::template::render;
use super::{library, program, script};
use crate::model::adapter::{Array, Call, MODULE, Program};
use crate::model::api::Api;
use crate::model::case::Case;
use crate::model::element::{Bits, Scalar};
use crate::model::input::{Base, Comb, GOLDEN_GAMMA, Noise, PERIOD, Sequence};
use crate::model::operator::Reduction;
use crate::model::outcome::Verdict;
use crate::model::plan::Plan;
use crate::oracle::{self, Expected};
use crate::store::hide_home;

/// Inputs up to this long are written out.
const LISTED: u64 = 16;

/// JSON's strings are Python's too.
fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn float(value: f64) -> String {
    if value.is_nan() { "np.nan".into() } else { format!("{value:?}").replace("inf", "np.inf") }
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
        _ if scalar.is_signed() => format!("np.int{}", scalar.width()),
        _ => format!("np.uint{}", scalar.width()),
    }
}

/// The statements that leave a stream's first elements in the array `name`.
fn fill(name: &str, stream: &Sequence, scalar: Scalar, case: &Case) -> Vec<String> {
    let (size, phase, dtype) = (case.shape.size, case.input.phase, dtype(scalar));
    let show = |bits| value(scalar, bits);
    if size <= LISTED {
        let values = (0..size).map(|index| show(stream.at(scalar, phase, index))).join(", ");
        return vec![format!("{name} = np.array([{values}], {dtype})")];
    }
    let full = |bits| format!("{name} = np.full({size}, {}, {dtype})", show(bits));
    let mut lines = match stream.base {
        Base::Flat(bits) => vec![full(bits)],
        Base::Comb(Comb { rest, tooth, first, step, count }) => {
            vec![full(rest), format!("{name}[{first}::{step}][:{count}] = {}", show(tooth))]
        }
        Base::Ramp { start, step } if scalar.is_float() => vec![format!(
            "{name} = ({} + {} * np.arange({size}, dtype=np.float64)).astype({dtype})",
            show(start),
            show(step)
        )],
        Base::Ramp { start, step } => vec![format!(
            "{name} = (np.arange({size}, dtype=np.uint64) * np.uint64({step}) + np.uint64({start}) \
             & np.uint64({:#x})).astype({dtype})",
            scalar.mask()
        )],
        Base::Noise(Noise { seed, mask, ref palette }) => {
            let (shift, width) =
                if scalar == Scalar::Bf16 { (" << 16", 32) } else { ("", scalar.width()) };
            let palette = palette.iter().map(|bits| format!("{bits:#x}")).join(", ");
            let place = format!("{} + (i + {phase}) % {PERIOD}", u64::from(seed) * PERIOD);
            vec![
                format!(
                    "bits = [noise({place}, [{palette}], {mask:#x}){shift} for i in range({PERIOD})]"
                ),
                format!("{name} = np.resize(np.array(bits, np.uint{width}).view({dtype}), {size})"),
            ]
        }
    };
    let plants = stream.plants(size).iter();
    lines.extend(plants.map(|&(at, bits)| format!("{name}[{at}] = {}", show(bits))));
    lines
}

/// The statements that make a case's input and leave the library's result in `actual`.
fn call_steps(subject: &Subject, case: &Case, plan: &Plan) -> Vec<String> {
    let Call { adapter, reduction, params, .. } = plan.call().expect("it is a library's plan");
    let (scalar, input) = (reduction.element.scalar, &plan.buffers[0]);
    let guard = if subject.sanitizer.is_some() { 0 } else { input.guard };
    let names = &["x", "y"][..reduction.op.operands()];
    let mut lines = Vec::new();
    for (operand, name) in names.iter().enumerate() {
        lines.extend(fill(name, case.input.stream(operand), scalar, case));
        let poison = value(scalar, input.poison);
        let short = if scalar == Scalar::Bf16 { ", bfloat16=True" } else { "" };
        lines.push(format!(
            "all_{name} = send(surround({name}, {}, {guard}, {poison}){short})",
            case.offset
        ));
    }
    let window =
        |name: &str| format!("all_{name}[{}:{}]", case.offset, case.offset + case.shape.size);
    let Program::Python(function) = &adapter.program else {
        let Reduction { element, op, .. } = *reduction;
        let result = plan.buffers[names.len()].element.scalar;
        let head = format!(
            "{element} {result} {op} {} {} {} {guard}",
            case.shape.size, case.shape.wg, case.offset
        );
        let tail = params.iter().map(|(name, value)| format!(" {name}={value}")).join("");
        let operands = names.iter().map(|name| format!("all_{name}")).join(", ");
        lines.push(format!(
            "actual = ask({}, {}, {}, {}, [{operands}]){}",
            string(&head),
            string(&tail),
            case.offset,
            if result == Scalar::Bf16 { "np.uint16".into() } else { dtype(result) },
            if result == Scalar::Bf16 {
                "; actual = np.uint32(int(actual) << 16).view(np.float32)"
            } else {
                ""
            }
        ));
        return lines;
    };
    let argument = |(name, given): &(String, String)| {
        let value = match given.as_str() {
            "wg" => case.shape.wg.to_string(),
            "op" => format!("\"{}\"", reduction.op),
            "y" if names.len() == 2 => window("y"),
            _ => {
                params.iter().find(|it| it.0 == *given).map_or("None".into(), |it| it.1.to_string())
            }
        };
        format!(", {name}={value}")
    };
    let arguments = function.arguments.iter().map(argument).join("");
    lines.push(format!("actual = function({}{arguments})", window("x")));
    if function.array == Some(Array::Pyopencl) {
        lines.push("actual = actual.get() if hasattr(actual, \"get\") else actual".into());
    }
    lines
}

/// An expression that is true when `actual` is right, and the right result in words.
fn check(subject: &Subject, reduction: &Reduction) -> Option<(String, String)> {
    let case = subject.case;
    let expectation = oracle::expect(reduction, &case.input, case.shape.size).ok()?;
    if let Some(position) = expectation.position {
        let at = position.index;
        let same = format!("np.array_equal(x[int(actual)], x[{at}], equal_nan=True)");
        return Some(match position.any_equal {
            true => (
                format!("0 <= actual < len(x) and {same}"),
                format!("position {at} or that of an equal element"),
            ),
            false => (format!("actual == {at}"), format!("position {at}")),
        });
    }
    let acc = reduction.acc.scalar;
    let rounded = format!("float({}(actual))", dtype(acc));
    Some(match &expectation.lanes[0] {
        Expected::Integer(bits) if acc == Scalar::Bool => {
            (format!("bool(actual) == {bits}"), acc.show(*bits))
        }
        Expected::Integer(bits) => {
            let right = value(acc, *bits);
            (format!("(int(actual) - {right}) % 2**{} == 0", acc.width()), right)
        }
        // The text of a float tells the zeros apart, and makes NaN equal to NaN.
        Expected::Float(values) => (
            format!(
                "repr({rounded}) in map(repr, [{}])",
                values.iter().map(|&it| float(it)).join(", ")
            ),
            values.iter().map(|it| Scalar::F64.show(it.to_bits())).join(" or "),
        ),
        Expected::Near { value, bound } => (
            format!("abs({rounded} - {}) <= {}", float(*value), float(*bound)),
            format!("{value:?} within {bound:.2e}"),
        ),
    })
}

pub fn print(subject: &Subject, call: &Call) -> anyhow::Result<String> {
    let case = subject.case;
    let mut lines = Vec::new();
    for (case, plan) in library::before(subject) {
        lines.push("# The fault needs this case to run first.".into());
        lines.extend(call_steps(subject, case, plan));
    }
    lines.extend(call_steps(subject, case, &subject.plan));
    let (function, command) = match &call.adapter.program {
        Program::Python(function) => (Some(function), None),
        Program::Command(words) => (None, Some(words.iter().map(|word| string(word)).join(", "))),
        Program::Compiled(_) => (None, None),
    };
    // Such imports must open a file, and the file's own program must not run.
    let (future, source): (Vec<_>, Vec<_>) =
        call.adapter.source.lines().partition(|line| line.starts_with("from __future__ import "));
    let main = Regex::new(r#"(?m)^if __name__ *== *["']__main__["']"#)?;
    let check = check(subject, &call.reduction).filter(|_| subject.sanitizer.is_none());
    let input = &subject.plan.buffers[0];
    let values = context! {
        title => hide_home(&subject.failure.title).replace(char::is_control, " "),
        future => future.into_iter().map(str::to_owned).collect_vec(),
        source => main.replace_all(source.join("\n").trim(), "if False").into_owned(),
        function => function.map(|function| function.name.clone()),
        array => function.map(|function| function.array.unwrap_or(Array::Numpy).to_string()),
        command,
        module => (function.is_none()).then(|| string(MODULE)),
        cuda => subject.is_cuda(),
        wanted => (subject.device.api == Api::OpenCl)
            .then(|| string(&library::wanted_device(subject))),
        device => string(&format!("{}: {}", subject.device.platform, subject.device.name)),
        noise => lines.iter().any(|line| line.contains("noise(")).then(|| format!("{GOLDEN_GAMMA:#x}")),
        right => check.as_ref().map(|check| check.0.clone()),
        expected => check.as_ref().map(|check| string(&check.1)),
        guarded => (subject.failure.verdict == Verdict::Overrun).then(|| context! {
            names => ["x", "y"][..call.reduction.op.operands()].to_vec(),
            lead => case.offset,
            end => case.offset + case.shape.size,
            poison => value(input.element.scalar, input.poison),
        }),
        crash => subject.failure.verdict == Verdict::Crash,
        sanitized => subject.sanitizer.is_some(),
        runs => program::runs(subject),
        seconds => script::seconds(subject) / 3,
        error_status => library::error_status(subject),
        lines,
    };
    render(include_str!("python.jinja"), values)
}
