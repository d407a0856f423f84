//! Prints a reproducer in Python, for a function or for a command that speaks the protocol.

use anyhow::Result;
use itertools::{Itertools, chain};
use minijinja::context;

use super::cells::{self, Assignment, Block, Values};
use super::python_literal::{dtype, float, string, type_name, value};
use super::subject::Subject;
use super::template::{Files, render};
use super::toolchain::Toolchain;
use super::{assertions, literal, nested, pair, right, script};
use crate::backend::adapter;
use crate::model::adapter::{Adapter, Array, Call, Function, PACKAGE, Program};
use crate::model::case::{Case, View};
use crate::model::element::Scalar;
use crate::model::outcome::Verdict;
use crate::model::plan::{Buffer, Plan, Span};
use crate::model::shape::Shape;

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

pub fn fill(name: &str, scalar: Scalar, Block { lines, assignments }: &Block) -> String {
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
    for (operand, name) in named_inputs(plan) {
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
                let device = Toolchain::of(subject.device.api).torch_device;
                format!("torch.tensor({name}{device}){}", if bf16 { ".bfloat16()" } else { "" })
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
    if let Some(input) = plan.input(name).filter(|_| !is_operand(plan, name)) {
        return format!("sent_{name}[:{}]", plan.buffers[input.buffer].count);
    }
    let (pitch, step, extents) =
        (case.shape.pitch(), case.shape.step(), case.shape.extents().join(", "));
    let view = match form.input_dims().len() {
        1 if step == 1 => String::new(),
        1 => format!("[::{step}]"),
        _ if !case.shape.is_padded() => format!(".reshape({extents})"),
        2 => format!(".reshape({rows}, {pitch})[:, :{}:{step}]", size * step),
        _ => format!(
            ".reshape({rows}, {pitch})[:, :{}].reshape({rows}, {size}, {step})[:, :, :{inner}]",
            size * step
        ),
    };
    let end = case.offset + case.shape.extent();
    let lines = format!("sent_{name}[{}:{end}]{view}", case.offset);
    match case.variant.view {
        View::Contiguous | View::Sliced | View::Strided | View::Offset => lines,
        View::Transposed => format!(
            "transposed({lines}, sent_{name}[{end}:], {})",
            if case.shape.pitch_gap > 0 { 3 } else { 0 }
        ),
        View::Broadcast => {
            format!("{}.broadcast_to({lines}[:1], ({extents}))", module_of(function))
        }
    }
}

/// The names of a case's inputs, each with the number of its buffer.
fn named_inputs(plan: &Plan) -> impl Iterator<Item = (usize, &'static str)> {
    plan.inputs.iter().map(|input| (input.buffer, input.name))
}

/// Whether an input has the case's shape, and so its padding and its view.
fn is_operand(plan: &Plan, name: &str) -> bool {
    plan.input(name).is_some_and(|input| input.span == Span::Elements)
}

/// The statements of a case as its reader would write them, if its inputs are dense and short to spell.
fn plain_case(subject: &Subject, function: &Function, case: &Case, plan: &Plan) -> Option<String> {
    let (array, module) = (function.array.unwrap_or(Array::Numpy), module_of(function));
    if case.offset > 0 || case.shape.is_padded() {
        return None;
    }
    let statement = |(number, name): (usize, &str)| {
        let (buffer, is_operand) = (&plan.buffers[number], is_operand(plan, name));
        let (scalar, dims) = (
            buffer.element.scalar,
            if is_operand { case.shape.extents().collect() } else { vec![buffer.count] },
        );
        let show = |bits| {
            value(scalar, bits).replace("np.", if array == Array::Torch { "torch." } else { "np." })
        };
        let lists = nested::lists(buffer, case, &dims, &show)?;
        let dtype = type_name(scalar);
        let device = Toolchain::of(subject.device.api).torch_device;
        let mut made = match array {
            Array::Torch => format!("torch.tensor({lists}, dtype=torch.{dtype}{device})"),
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
    let inputs: Vec<_> = named_inputs(plan).map(statement).collect::<Option<_>>()?;
    let call = call_function(function, case, plan, plan.call()?, &str::to_owned);
    Some(chain!(inputs, [call], pair::in_python(subject, case)).join("\n"))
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
        array if array != "x" && plan.input(array).is_some() => {
            format!(", {name}={}", input(array))
        }
        "eps" if call.reduction.op.is_fused() => {
            format!(", {name}={}", float(call.reduction.fused.eps.passed(&case.input)))
        }
        "start" if call.reduction.starts => {
            format!(", {name}={}", value(case.variant.element.scalar, start))
        }
        "op" => format!(", {name}=\"{}\"", case.variant.op),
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
    let (input, output) = (&plan.buffers[0], plan.outputs[0].cells.buffer);
    let start =
        |(at, buffer): (usize, &Buffer)| shared_at(plan, at) + buffer.lead * buffer.element.bytes();
    let starts = plan.buffers.iter().enumerate().map(start).collect_vec();
    let request = adapter::request(plan, &case.input, subject.guard(input), length, &starts);
    let request = format!("{}, {}", string(&adapter::arrays(plan, &starts)), string(&request));
    let (result, count, at) =
        (plan.buffers[output].element.scalar, plan.buffers[output].count, starts[output]);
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

pub fn print(subject: &Subject, adapter: &Adapter) -> Result<Files> {
    let function =
        if let Program::Python(function) = &adapter.program { Some(&**function) } else { None };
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
        let purpose =
            (!std::ptr::eq(case, subject.case)).then(|| format!("# {}", subject.purpose(case)));
        chain!(purpose, inputs(subject, case, plan, array), [call], pair::in_python(subject, case))
            .join("\n")
    });
    let (case, input) = (subject.case, &subject.plan.buffers[0]);
    let overran = subject.failure.verdict == Verdict::Overrun;
    let guarded = subject.plan.inputs.iter().filter(|it| overran && it.span == Span::Elements);
    let has_lines = subject.plan.call().is_some_and(|call| call.has_lines);
    let rights = right::results(subject);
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
    let configuration = subject.first_configuration();
    let plain = function.filter(|_| !overran && !subject.may_use_poison()).and_then(|function| {
        let plain = |(case, plan)| plain_case(subject, function, case, plan);
        subject.cases().map(plain).collect::<Option<Vec<_>>>()
    });
    let lines = function.iter().flat_map(|function| function.definition.lines()).map(str::to_owned);
    let (imports, definition): (Vec<_>, Vec<_>) = lines.partition(|it| it.starts_with("import "));
    let poison = match input.element.scalar {
        Scalar::Bool => format!("bool({})", input.poison),
        Scalar::Bf16 if function.is_none() => input.poison.to_string(),
        scalar => value(scalar, input.poison),
    };
    let values = context! {
        cases => cases.collect_vec(),
        array => array.map(|array| array.to_string()),
        guarded => guarded.map(|input| input.name).collect_vec(),
        lead => input.lead,
        end => input.lead + input.count,
        checks => assertions::checks(subject, &rights),
        assertions => assertions::assertions(subject, &rights),
        definition => definition.join("\n"),
        name => function.map(|function| &function.name),
        transposes => subject.cases().any(|(case, _)| case.variant.view == View::Transposed),
        wide => case.variant.element.bytes() == 8,
        shared_bytes, poison, command, has_lines, plain, imports, configuration,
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
