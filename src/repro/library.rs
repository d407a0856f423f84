//! Prints the reproducer of a library's finding: the adapter's own call, with the case around it.

use itertools::Itertools;
use minijinja::context;
use regex::Regex;

use super::subject::Subject;
use super::template::render;
use super::{judge, literal, program, python, script, steps};
use crate::model::adapter::{Call, Compiler, HEADER, PYTHON, Program, Tool};
use crate::model::api::Api;
use crate::model::case::Case;
use crate::model::element::Scalar;
use crate::model::input::GOLDEN_GAMMA;
use crate::model::operator::Operator;
use crate::model::outcome::Verdict;
use crate::model::plan::Plan;
use crate::store::hide_home;

pub fn file_name(call: &Call) -> &'static str {
    match call.adapter.program {
        Program::Compiled(Compiler::Nvcc) => "repro.cu",
        Program::Compiled(_) => "repro.cpp",
        Program::Python(_) | Program::Command(_) => "repro.py",
    }
}

pub fn print(subject: &Subject, call: &Call) -> anyhow::Result<String> {
    match call.adapter.program {
        Program::Compiled(_) => print_cpp(subject, call),
        Program::Python(_) | Program::Command(_) => python::print(subject, call),
    }
}

/// The earlier cases that ran in the same adapter as the failing one.
pub fn before<'a>(subject: &'a Subject) -> impl Iterator<Item = (&'a Case, &'a Plan)> {
    let program = |plan: &Plan| plan.call().map(|call| call.program);
    let shared = subject.before.iter().filter(move |run| program(&run.1) == program(&subject.plan));
    shared.map(|(case, plan)| (*case, plan))
}

/// A part of the OpenCL device's name. The platform alone finds its like on another machine.
pub fn wanted_device(subject: &Subject) -> String {
    let device = subject.device;
    let name = if device.address.ordinal == 0 { "" } else { &device.name };
    format!("{}: {name}", device.platform)
}

/// The exit status for an error of the library, which is the fault only where the finding is one.
pub fn error_status(subject: &Subject) -> u8 {
    if matches!(subject.failure.verdict, Verdict::ApiError | Verdict::ResourceError) {
        1
    } else {
        2
    }
}

/// The lines of `run.sh` that leave a program in `$work/repro`.
pub fn build_lines(subject: &Subject, call: &Call) -> String {
    let find = |Tool { variable, names }: Tool| {
        let search = names.iter().map(|name| format!("command -v {name} || ")).join("");
        format!("tool=${{{variable}:-$({search}echo {})}}\nneed \"$tool\"\n", names[0])
    };
    let adapter = &call.adapter;
    let mut lines = String::new();
    if !subject.case.variant.specialise {
        lines += "export POCL_WORK_GROUP_SPECIALIZATION=0\n";
    }
    if subject.device.platform.contains("rusticl") {
        lines += "export RUSTICL_ENABLE=\"${RUSTICL_ENABLE:-llvmpipe}\"\n";
    }
    if subject.is_cuda() {
        lines += "PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin\n";
    }
    if let Some(folder) = &adapter.folder {
        let folder = hide_home(&format!("{}/", folder.display()));
        let word = folder.strip_prefix("~/").map_or_else(
            || script::quote(&folder),
            |rest| format!("\"$HOME\"/{}", script::quote(rest)),
        );
        lines +=
            "# Paths in the target file are relative to its folder, where that still exists.\n";
        lines += &format!(
            "cd {word} 2>/dev/null && export PYTHONPATH=\"${{PYTHONPATH:+$PYTHONPATH:}}$PWD\"\n"
        );
    }
    let Program::Compiled(compiler) = adapter.program else {
        return lines
            + &find(PYTHON)
            + "export tool here PYTHONDONTWRITEBYTECODE=1\n\
               # shellcheck disable=SC2016 # The inner script expands these.\n\
               printf '#!/bin/sh\\nexec \"$tool\" \"$here/repro.py\"\\n' >\"$work/repro\"\n\
               chmod +x \"$work/repro\"";
    };
    let options = adapter.options.iter().map(|word| format!(" {}", script::quote(word))).join("");
    let runtime = match compiler {
        Compiler::Sycl => " \\\n    -Xlinker -rpath -Xlinker \"$bin/../lib\"",
        _ => "",
    };
    let (flags, file) = (compiler.flags().join(" "), file_name(call));
    lines
        + &find(compiler.tool())
        + "bin=$(dirname \"$(command -v \"$tool\")\")\nPATH=$PATH:$bin\n"
        + &format!("\"$tool\" {flags} \"$here/{file}\"{options}{runtime} -o \"$work/repro\" ||\n")
        + &format!("    cannot_tell \"{file} did not build\"")
}

/// The parts of the header that an adapter's own code uses: all but the protocol.
fn header(subject: &Subject, source: &str) -> String {
    let wanted = |name: &str| match name {
        "opencl" => Regex::new(r"\b(opencl|Buffer|check)\b").expect("a pattern").is_match(source),
        "cuda" => subject.is_cuda(),
        name => name != "protocol",
    };
    let parts = HEADER.split("\n// == ").skip(1).filter_map(|part| part.split_once('\n'));
    parts.filter(|part| wanted(part.0)).map(|part| part.1).join("\n")
}

/// The statements that make a case's input and leave the library's result in its last buffer.
fn call_steps(subject: &Subject, case: &Case, plan: &Plan) -> Vec<String> {
    let Call { reduction, params, .. } = plan.call().expect("it is a library's plan");
    let operands = reduction.op.operands();
    let guard = if subject.sanitizer.is_some() { 0 } else { plan.buffers[0].guard };
    let mut lines = Vec::new();
    for (number, buffer) in plan.buffers.iter().enumerate() {
        let (name, scalar) = (steps::name(plan, number), buffer.element.scalar);
        lines.push(format!(
            "buffer {name}_cells({}, {}, {}, {}, {}), *{name} = &{name}_cells;",
            scalar.bytes(),
            buffer.lead,
            buffer.count,
            if number < operands { guard } else { 0 },
            literal::bits(scalar, buffer.poison)
        ));
        if number < operands {
            lines.extend(steps::fill(&name, buffer, case));
        }
    }
    let host = match reduction.element.scalar {
        Scalar::F32 => "float".into(),
        Scalar::Bool => "bool".into(),
        scalar => literal::host_type(scalar),
    };
    let y = if operands == 2 { format!("({host} *)in2->first") } else { "nullptr".into() };
    let params =
        params.iter().map(|(name, value)| format!("{{{}, {value}}}", literal::string(name)));
    let bitwise = matches!(reduction.op, Operator::And | Operator::Or | Operator::Xor);
    lines.push(format!(
        "Call<{host}> call{{({host} *)in->first, {y}, /* size */ {}, /* wg */ {}, {}, {guard}, {{{}}}}};",
        case.shape.size,
        case.shape.wg,
        case.offset,
        params.format(", ")
    ));
    lines.push(format!(
        "put({}, 0, bits_as(\"{}\", Library::template reduce<Op::{}{}>(call)));",
        steps::name(plan, operands),
        plan.buffers[operands].element,
        if bitwise { "bit_" } else { "" },
        reduction.op
    ));
    lines
}

fn print_cpp(subject: &Subject, call: &Call) -> anyhow::Result<String> {
    let mut lines = Vec::new();
    for (case, plan) in before(subject) {
        lines.push("{ // The fault needs this case to run first.".into());
        lines.extend(call_steps(subject, case, plan).iter().map(|line| format!("    {line}")));
        lines.push("}".into());
    }
    lines.extend(call_steps(subject, subject.case, &subject.plan));
    if subject.sanitizer.is_none() {
        lines.extend(judge::print(subject));
    }
    if subject.failure.verdict == Verdict::Overrun {
        let inputs = (0..call.reduction.op.operands()).map(|at| steps::name(&subject.plan, at));
        lines.extend(inputs.map(|name| {
            format!("JUDGE({name}->is_guarded(), \"the poison around `{name}` changed\\n\");")
        }));
    }
    let calls = |name: &str| {
        let call = Regex::new(&format!(r"\b{name}\(")).expect("a name is a pattern");
        lines.iter().any(|line| call.is_match(line))
    };
    let conversions = literal::conversions().into_iter().filter(|function| calls(&function.0));
    let source = &*call.adapter.source;
    let include = Regex::new(r#"(?m)^\s*#\s*include\s*[<"]foldfuzz\.hpp[>"].*$"#)?;
    // An adapter that had its own copy of the header finds that copy's guard defined.
    let (above, below) = include
        .splitn(source, 2)
        .collect_tuple()
        .unwrap_or_else(|| source.split_at(source.find("#ifndef FOLDFUZZ_HPP").unwrap_or(0)));
    let unmarked = |text: &str| text.lines().filter(|line| !line.starts_with("#line ")).join("\n");
    let values = context! {
        title => literal::comment(&hide_home(&subject.failure.title)),
        above => unmarked(above),
        header => header(subject, source).trim_end(),
        below => unmarked(below).trim(),
        conversions => conversions.map(|function| function.1).collect_vec(),
        noise => calls("noise").then(|| format!("{GOLDEN_GAMMA:#x}")),
        wanted => (subject.device.api == Api::OpenCl)
            .then(|| literal::string(&wanted_device(subject))),
        runs => program::runs(subject),
        seconds => script::seconds(subject) / 3,
        error_status => error_status(subject),
        sanitized => subject.sanitizer.is_some(),
        lines,
    };
    render(include_str!("library.jinja"), values)
}
