//! Prints a reproducer in Python, for a function or for a command that speaks the protocol.

use anyhow::Result;
use itertools::Itertools;
use minijinja::context;

use super::cells::{self, Assignment, Block, Values};
use super::right::Right;
use super::subject::Subject;
use super::template::{Files, render};
use super::{literal, nested, right, script};
use crate::backend::adapter;
use crate::model::adapter::{Adapter, Array, Call, Function, PACKAGE, Program};
use crate::model::api::Api;
use crate::model::case::{Case, View};
use crate::model::element::{Bits, Scalar};
use crate::model::lines::Lattice;
use crate::model::operator::{Operator, Reduction};
use crate::model::outcome::Verdict;
use crate::model::plan::{Buffer, Plan};
use crate::model::shape::{Form, Shape};
use crate::oracle::Expected;

const OPERANDS: [&str; 2] = ["x", "y"];
const MAX_ASSERTIONS: usize = 16;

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

/// Where a command finds a buffer in shared memory: on a page, with one spare before it.
fn shared_at(plan: &Plan, buffer: usize) -> u64 {
    let earlier = plan.buffers.iter().take(buffer);
    4096 + earlier.map(|it| (it.guarded_bytes() + 4096).next_multiple_of(4096)).sum::<u64>()
}

fn fill(name: &str, scalar: Scalar, Block { lines, assignments }: &Block) -> String {
    let Some(([first, end, every], start)) = lines.map(|lines| cells::line_loop(&lines, "//"))
    else {
        return assignments.iter().map(|it| assign(name, scalar, it)).join("\n");
    };
    let body =
        assignments.iter().map(|it| assign("line", scalar, it)).join("\n").replace('\n', "\n    ");
    format!("for n in range({first}, {end}, {every}):\n    line = {name}[{start}:]\n    {body}")
}

/// The statements that make a case's inputs, and their copies that the library gets.
fn inputs(subject: &Subject, case: &Case, plan: &Plan, array: Option<Array>) -> Vec<String> {
    let mut lines = Vec::new();
    for (operand, name) in named_inputs(case, plan) {
        let (buffer, scalar) = (&plan.buffers[operand], plan.buffers[operand].element.scalar);
        let (length, poison) =
            (buffer.lead + buffer.count + subject.guard(buffer), value(scalar, buffer.poison));
        lines.push(format!(
            "{name} = np.full({length}, {poison}, {})  # What stays of this is poison.",
            dtype(scalar)
        ));
        lines.extend(cells::blocks(buffer, case).iter().map(|block| fill(name, scalar, block)));
        let (bf16, at) = (scalar == Scalar::Bf16, shared_at(plan, operand));
        let sent = match array {
            None if bf16 => format!(
                "share((({name}.view(np.uint32) + 0x7FFF + ({name}.view(np.uint32) >> 16) % 2) >> 16).astype(np.uint16), {at})"
            ),
            None => format!("share({name}, {at})"),
            Some(Array::Numpy) => format!("{name}.copy()"),
            Some(Array::Jax) => format!(
                "jax.numpy.asarray({name}{})",
                if bf16 { ", jax.numpy.bfloat16" } else { "" }
            ),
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

fn module_of(function: &Function) -> String {
    let other = function.array.filter(|&array| array != Array::Numpy);
    other.map_or("np".into(), |array| array.to_string())
}

/// An input as a window on its copy, with poison around it.
fn window(function: &Function, case: &Case, plan: &Plan, name: &str) -> String {
    let Shape { form, size, rows, inner, .. } = case.shape;
    if let Some(buffer) = plan.find(name).filter(|_| !OPERANDS.contains(&name)) {
        return format!("sent_{name}[:{}]", plan.buffers[buffer].count);
    }
    let (pitch, step) = (case.shape.pitch(), case.shape.step());
    let view = match form {
        Form::Whole | Form::Segments if step == 1 => String::new(),
        Form::Whole | Form::Segments => format!("[::{step}]"),
        Form::Rows if !case.shape.is_padded() => format!(".reshape({rows}, {size})"),
        Form::Axis if !case.shape.is_padded() => format!(".reshape({rows}, {size}, {inner})"),
        Form::Rows => format!(".reshape({rows}, {pitch})[:, :{}:{step}]", size * step),
        Form::Axis => format!(
            ".reshape({rows}, {pitch})[:, :{}].reshape({rows}, {size}, {step})[:, :, :{inner}]",
            size * step
        ),
    };
    let end = case.offset + case.shape.extent();
    let lines = format!("sent_{name}[{}:{end}]{view}", case.offset);
    match case.variant.view {
        View::Contiguous => lines,
        View::Transposed => format!(
            "transposed({lines}, sent_{name}[{end}:], {})",
            if case.shape.pitch_gap > 0 { 3 } else { 0 }
        ),
        View::Broadcast => format!(
            "{}.broadcast_to({lines}[:1], ({}))",
            module_of(function),
            dims(&case.shape).iter().join(", ")
        ),
    }
}

fn dims(&Shape { form, size, rows, inner, .. }: &Shape) -> Vec<u64> {
    match form {
        Form::Whole | Form::Segments => vec![size],
        Form::Rows => vec![rows, size],
        Form::Axis => vec![rows, size, inner],
    }
}

/// The names of a case's inputs, each with the number of its buffer.
fn named_inputs(case: &Case, plan: &Plan) -> Vec<(usize, &'static str)> {
    let operands = case.variant.op.operands();
    let further = plan.buffers.iter().map(|buffer| buffer.role).enumerate().skip(operands + 1);
    OPERANDS.into_iter().take(operands).enumerate().chain(further).collect()
}

/// The statements of a case as its reader would write them, if its inputs are dense and short to spell.
fn plain_case(subject: &Subject, function: &Function, case: &Case, plan: &Plan) -> Option<String> {
    let (array, module) = (function.array.unwrap_or(Array::Numpy), module_of(function));
    if case.offset > 0 || case.shape.is_padded() {
        return None;
    }
    let statement = |(number, name): (usize, &str)| {
        let (buffer, is_operand) = (&plan.buffers[number], OPERANDS.contains(&name));
        let (scalar, dims) = (
            buffer.element.scalar,
            if is_operand { dims(&case.shape) } else { vec![buffer.count] },
        );
        let show = |bits| {
            value(scalar, bits).replace("np.", if array == Array::Torch { "torch." } else { "np." })
        };
        let lists = nested::lists(buffer, case, &dims, &show)?;
        let dtype = match scalar {
            Scalar::Bf16 => "bfloat16".into(),
            Scalar::Bool => "bool".into(),
            _ => dtype(scalar).replace("np.", ""),
        };
        let cuda = if subject.device.api == Api::Cuda { ", device=\"cuda\"" } else { "" };
        let mut made = match array {
            Array::Torch => format!("torch.tensor({lists}, dtype=torch.{dtype}{cuda})"),
            Array::Jax => format!("jax.numpy.array({lists}, \"{dtype}\")"),
            Array::Numpy | Array::Cupy => format!("{module}.array({lists}, \"{dtype}\")"),
            Array::Pyopencl => return None,
        };
        let (shape, copy) =
            (dims.iter().join(", "), if array == Array::Torch { "contiguous" } else { "copy" });
        if buffer.count == 0 {
            made += &format!(".reshape({shape})");
        }
        Some(match case.variant.view {
            View::Transposed if is_operand => {
                format!("{name} = {made}\n{name} = {name}.swapaxes(0, -1).{copy}().swapaxes(0, -1)")
            }
            View::Broadcast if is_operand => {
                format!("{name} = {made}\n{name} = {module}.broadcast_to({name}[:1], ({shape}))")
            }
            _ => format!("{name} = {made}"),
        })
    };
    let inputs: Vec<_> =
        named_inputs(case, plan).into_iter().map(statement).collect::<Option<_>>()?;
    let call = call_function(function, case, plan, plan.call()?, &str::to_owned);
    Some(format!("{}\n{call}", inputs.join("\n")))
}

/// `input` gives the expression for an input's name.
fn call_function(
    function: &Function,
    case: &Case,
    plan: &Plan,
    call: &Call,
    input: &dyn Fn(&str) -> String,
) -> String {
    let start = case.input.start.unwrap_or(call.reduction.neutral());
    let argument = |(name, given): &(String, String)| match given.as_str() {
        "wg" => format!(", {name}={}", case.shape.wg),
        role @ ("offsets" | "weight" | "bias" | "label") if plan.find(role).is_some() => {
            format!(", {name}={}", input(role))
        }
        "eps" if call.reduction.op.is_fused() => {
            format!(", {name}={}", float(call.reduction.fused.eps.passed(&case.input)))
        }
        "start" if call.reduction.starts => {
            format!(", {name}={}", value(case.variant.element.scalar, start))
        }
        "op" => format!(", {name}=\"{}\"", case.variant.op),
        "y" if case.variant.op.operands() == 2 => format!(", {name}={}", input("y")),
        _ => match call.params.iter().find(|param| param.0 == *given) {
            Some((_, value)) => format!(", {name}={value}"),
            None => format!(", {name}=None"),
        },
    };
    let arguments = function.arguments.iter().map(argument).join("");
    format!("actual = library_call.{}({}{arguments})", function.name, input("x"))
}

/// `length` is that of the shared memory.
fn call_command(subject: &Subject, case: &Case, plan: &Plan, length: u64) -> String {
    let (input, operands) = (&plan.buffers[0], case.variant.op.operands());
    let start =
        |(at, buffer): (usize, &Buffer)| shared_at(plan, at) + buffer.lead * buffer.element.bytes();
    let starts = plan.buffers.iter().enumerate().map(start).collect_vec();
    let request =
        string(&adapter::request(plan, &case.input, subject.guard(input), length, &starts));
    let (result, count, at) =
        (plan.buffers[operands].element.scalar, plan.buffers[operands].count, starts[operands]);
    let has_lines = plan.call().is_some_and(|call| call.has_lines);
    let cells = |dtype| {
        format!("ask({request}, np.uint8)\nactual = np.frombuffer(memory, {dtype}, {count}, {at})")
    };
    match result {
        Scalar::Bf16 if has_lines => {
            cells("np.uint16".into())
                + "\nactual = (actual.astype(np.uint32) << 16).view(np.float32)"
        }
        _ if has_lines => cells(dtype(result)),
        Scalar::Bf16 => {
            format!("actual = np.uint32(int(ask({request}, np.uint16)) << 16).view(np.float32)")
        }
        _ => format!("actual = ask({request}, {})", dtype(result)),
    }
}

/// A condition that holds when an integer result is right. Unsigned arithmetic wraps, but a function
/// that works in a wider type need not.
fn equals(subject: &Subject, actual: &str, expected: &str) -> String {
    let Reduction { op, element, result, .. } = subject.target.reduction(&subject.case.variant);
    let is_unsigned = |scalar: Scalar| !scalar.is_signed() && !scalar.is_float();
    if !is_unsigned(result.scalar) || !(op.adds() || op == Operator::Product) {
        return format!("{actual} == {expected}");
    }
    let wrapped = format!("{actual} % 2**{} == {expected}", result.scalar.width());
    let factors = if op == Operator::Sum { 1 } else { 2 * u32::from(op != Operator::Count) };
    let most = (element.scalar.mask().checked_pow(factors))
        .and_then(|term| term.checked_mul(subject.case.shape.size + 1))
        .filter(|&most| op.adds() && is_unsigned(element.scalar) && most <= i64::MAX as u64);
    most.map_or(wrapped.clone(), |most| {
        format!("0 <= {actual} <= {} and {wrapped}", most.max(result.scalar.mask()))
    })
}

/// Whether a float result must be right as it is returned, since it is one of the elements.
fn is_unrounded(subject: &Subject) -> bool {
    let Reduction { op, element, result, .. } = subject.target.reduction(&subject.case.variant);
    op.direction().is_some() && element == result
}

/// The statements that hold an array of results to tables of what is right.
fn check_tables(subject: &Subject) -> Option<String> {
    let (rights, cells) = (right::results(subject), subject.plan.results().next()?);
    let result = subject.plan.buffers[cells.buffer].element.scalar;
    let row = |it: &Right| {
        let (cell, Lattice { at, len, stride, .. }) = (it.cell(subject, cells), it.elements);
        let at = subject.case.offset + at;
        match (it.total.position, &it.total.lanes[0]) {
            (Some(position), _) => {
                format!("({cell}, {}, x[{at}:{}:{stride}])", position.index, at + len * stride)
            }
            (_, Expected::Integer(bits)) => format!("({cell}, {})", value(result, *bits)),
            (_, expected) => format!("({cell}, {})", right::range(expected).map(float).join(", ")),
        }
    };
    let rounded = match result {
        _ if is_unrounded(subject) => "actual[at]".into(),
        Scalar::Bf16 => "bf16(actual[at])".into(),
        _ => format!("actual[at].astype({})", dtype(result)),
    };
    let (names, wrong, words) = match rights.first()?.total.position {
        Some(position) if position.any_equal => (
            "expected, line",
            "not (0 <= actual[at] < len(line) and actual[at] % 1 == 0 and np.array_equal(line[int(actual[at])], line[expected], equal_nan=True))".into(),
            "position {expected}",
        ),
        Some(_) => ("expected, line", "actual[at] != expected".into(), "position {expected}"),
        None if result.is_float() => ("low, high", format!("not within(float({rounded}), low, high)"), "{low} to {high}"),
        None => ("expected", format!("not ({})", equals(subject, "actual[at].item()", "expected")), "{expected}"),
    };
    Some(format!(
        "for at, {names} in {}:\n    if {wrong}:\n        print(f\"result {{at}}: expected {words}, actual {{actual[at]}}\")\n        return True",
        literal::list('[', rights.iter().map(row), ']')
    ))
}

/// The lines of a test that hold the first wrong result to what is right, or some results if it is
/// not known which was wrong.
fn assertions(subject: &Subject) -> Vec<String> {
    let rights = right::results(subject);
    let wrong = subject.failure.wrong.first().map(|it| (it.line, it.at.unwrap_or(0)));
    let chosen = match rights.iter().find(|it| Some((it.line, it.at)) == wrong) {
        Some(right) => std::slice::from_ref(right),
        None => &rights[..rights.len().min(MAX_ASSERTIONS)],
    };
    chosen.iter().filter_map(|right| assertion(subject, right)).collect()
}

fn assertion(subject: &Subject, right: &Right) -> Option<String> {
    let cells = subject.plan.results().next()?;
    let scalar = subject.plan.buffers[cells.buffer].element.scalar;
    let actual = format!("actual.reshape(-1)[{}].item()", right.cell(subject, cells));
    Some(match (right.total.position, &right.total.lanes[0]) {
        (Some(position), _) => format!("{actual} == {}", position.index),
        (_, Expected::Integer(bits)) => equals(subject, &actual, &value(scalar, *bits)),
        (_, expected) => match right::range(expected) {
            [low, _] if low.is_nan() => format!("np.isnan({actual})"),
            [low, high] if low == high => format!("{actual} == {}", float(high)),
            [low, high] => format!("{} <= {actual} <= {}", float(low), float(high)),
        },
    })
}

/// A condition that holds when `actual` is wrong, and the right result in words.
fn check(subject: &Subject) -> Option<(String, String)> {
    let (case, expectation) = (subject.case, right::results(subject).pop()?.total);
    if let Some(position) = expectation.position {
        let (at, lead, size) = (position.index, case.offset, case.shape.size);
        let same =
            format!("np.array_equal(x[{lead} + int(actual)], x[{}], equal_nan=True)", lead + at);
        return Some(match position.any_equal {
            true => (
                format!("not (0 <= actual < {size} and actual % 1 == 0 and {same})"),
                format!("position {at} or that of an equal element"),
            ),
            false => (format!("actual != {at}"), format!("position {at}")),
        });
    }
    let (acc, expected) =
        (subject.target.reduction(&case.variant).result.scalar, &expectation.lanes[0]);
    let rounded = match is_unrounded(subject) {
        true => "float(actual)".into(),
        false => format!("float({}(actual))", dtype(acc)),
    };
    let wrong = match expected {
        Expected::Integer(bits) => {
            format!("not ({})", equals(subject, "actual", &value(acc, *bits)))
        }
        // The text of a float tells the zeros apart, and makes NaN equal to NaN.
        Expected::Float(values) => {
            format!(
                "repr({rounded}) not in map(repr, [{}])",
                values.iter().map(|&it| float(it)).join(", ")
            )
        }
        Expected::Near { .. } => {
            let [low, high] = right::range(expected).map(float);
            format!("not {low} <= {rounded} <= {high}")
        }
    };
    Some((wrong, right::in_words(acc, expected)))
}

pub fn print(subject: &Subject, adapter: &Adapter) -> Result<Files> {
    let function =
        if let Program::Python(function) = &adapter.program { Some(function) } else { None };
    let array = function.map(|function| function.array.unwrap_or(Array::Numpy));
    let shared_bytes =
        subject.cases().map(|(_, plan)| shared_at(plan, plan.buffers.len())).fold(0, u64::max);
    let cases = subject.cases().map(|(case, plan)| {
        let call = match function.zip(plan.call()) {
            Some((function, call)) => call_function(function, case, plan, call, &|name| {
                window(function, case, plan, name)
            }),
            None => call_command(subject, case, plan, shared_bytes),
        };
        inputs(subject, case, plan, array).into_iter().chain([call]).join("\n")
    });
    let (case, input) = (subject.case, &subject.plan.buffers[0]);
    let guarded =
        if subject.failure.verdict == Verdict::Overrun { case.variant.op.operands() } else { 0 };
    let has_lines = subject.plan.call().is_some_and(|call| call.has_lines);
    let (wrong, expected) = check(subject).filter(|_| !has_lines).unzip();
    let (mut files, command): (Files, _) = match &adapter.program {
        Program::Command(words) => (
            PACKAGE.map(|(name, text)| (name.into(), text.into())).into(),
            words.iter().map(|it| string(it)).join(", "),
        ),
        _ => (
            vec![("library_call.py".into(), crate::spec::unmarked(&adapter.source))],
            String::new(),
        ),
    };
    let configuration =
        subject.target.configuration(&case.variant).map(|configuration| configuration.0);
    let plain =
        function.filter(|_| guarded == 0 && !subject.may_use_poison()).and_then(|function| {
            let plain = |(case, plan)| plain_case(subject, function, case, plan);
            subject.cases().map(plain).collect::<Option<Vec<_>>>()
        });
    let lines = function.iter().flat_map(|function| function.definition.lines()).map(str::to_owned);
    let (imports, definition): (Vec<_>, Vec<_>) = lines.partition(|it| it.starts_with("import "));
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
            wrong, expected, has_lines,
    tables => has_lines.then(|| check_tables(subject)),
        assertions => assertions(subject),
        plain,
        imports,
        definition => definition.join("\n"),
        configuration,
        name => function.map(|function| &function.name),
        transposes => subject.cases().any(|(case, _)| case.variant.view == View::Transposed),
        wide => case.variant.element.bytes() == 8,
        ..subject.values()
        };
    let template = include_str!("templates/python.jinja");
    files.push(("repro.py".into(), render(template, &values)?));
    if function.is_some() {
        files.push((
            "test_case.py".into(),
            render(include_str!("templates/pytest.jinja"), &values)?,
        ));
    }
    files.push(script::for_library(subject, adapter, "repro.py")?);
    Ok(files)
}
