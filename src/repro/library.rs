//! Prints the reproducer of a C++ library's finding: the case, the adapter's call, and its header.

use anyhow::Result;
use itertools::Itertools;
use minijinja::context;
use regex::Regex;

use super::subject::Subject;
use super::template::{Files, render_c};
use super::{buffers, literal, results, script};
use crate::model::adapter::{Adapter, Call, Compiler, HEADER};
use crate::model::case::Case;
use crate::model::element::Scalar;
use crate::model::plan::{Plan, Span};
use crate::model::shape::Dim;

/// Inputs start on a page, as they do in an adapter's shared memory.
const PAGE_BYTES: u64 = 4096;

pub fn print(subject: &Subject, adapter: &Adapter, compiler: Compiler) -> Result<Files> {
    let [program, call_file] =
        ["repro", "library_call"].map(|stem| format!("{stem}.{}", compiler.extension()));
    let cases = subject.cases().map(|(case, plan)| {
        let inputs = plan.inputs.iter().map(|it| buffers::print(subject, case, plan, it.buffer));
        context! { buffers => inputs.collect_vec(), call => call(subject, case, plan), results => results::print(subject, (case, plan)), purpose => subject.purpose(case) }
    });
    let values = context! {
        call_file => &call_file,
        front => PAGE_BYTES,
        short_floats => buffers::short_floats(subject),
        cases => cases.collect_vec(),
        guards => buffers::guards(subject, subject.case.variant.op.operands(), PAGE_BYTES),
        ..subject.values()
    };
    // The reproducer has its own `serve`, in place of the part that speaks the protocol.
    let parts = HEADER.split("\n// == ").skip(1).filter_map(|part| part.split_once('\n'));
    let header = parts.filter(|part| part.0 != "protocol").map(|part| part.1).join("\n");
    // An adapter that had its own copy of the header finds that copy's guard defined.
    let include =
        Regex::new(r#"(?m)^[ \t]*#\s*include\s*[<"]foldfuzz\.hpp[>"].*$|^(#ifndef FOLDFUZZ_HPP)"#)?;
    let source = crate::spec::unmarked(&adapter.source);
    Ok(vec![
        ("foldfuzz.hpp".into(), header),
        (call_file, include.replace(&source, "#include \"foldfuzz.hpp\"\n$1").into()),
        (program.clone(), render_c(include_str!("templates/library.jinja"), &values)?),
        script::for_library(subject, adapter, &program)?,
    ])
}

/// The statements that call the library, and leave its result where a kernel's would be.
fn call(subject: &Subject, case: &Case, plan: &Plan) -> String {
    let Call { reduction, params, has_lines, .. } = plan.call().expect("it is a library's plan");
    let (op, scalar, output) =
        (reduction.op, reduction.element.scalar, plan.outputs[0].cells.buffer);
    let library_type = |scalar: Scalar| match scalar {
        Scalar::Bool => "bool".into(),
        Scalar::F16 | Scalar::Bf16 => format!("foldfuzz::{scalar}"),
        _ => literal::host_type(scalar),
    };
    let (host, rounded) = (library_type(scalar), plan.buffers[output].element.scalar);
    let mut lines = vec![format!("Call<{host}> call{{}};")];
    for input in &plan.inputs {
        let (field, name) = (input.name, buffers::name(plan, input.buffer));
        lines.push(match input.span {
            Span::Elements => format!("call.{field} = ({host} *){name} + {};", case.offset),
            _ => format!("call.{field} = decltype(call.{field})({name});"),
        });
    }
    let guard = subject.guard(&plan.buffers[0]);
    let sizes =
        [("size", case.shape.size), ("wg", case.shape.wg), ("lead", case.offset), ("guard", guard)];
    for (field, value) in sizes.iter().filter(|field| field.1 != 0) {
        lines.push(format!("call.{field} = {value};"));
    }
    if *has_lines {
        let (shape, start) = (case.shape, case.input.start.unwrap_or(reduction.neutral()));
        let dims = [Dim::Rows, Dim::Inner, Dim::Pitch, Dim::Step];
        lines.extend(dims.map(|dim| format!("call.{dim} = {};", shape.get(dim))));
        lines.push(format!("call.extent = {};", shape.extent()));
        lines.extend(
            op.is_weighted()
                .then(|| format!("call.eps = {:e};", reduction.fused.eps.passed(&case.input))),
        );
        lines.push(format!(
            "call.start = {};",
            literal::number(scalar, &literal::constant(scalar, start))
        ));
    } else {
        lines.push("call.extent = call.size;".into());
    }
    for (name, value) in params {
        lines.push(format!("call.params[{}] = {value};", literal::string(name)));
    }
    let (name, result) =
        (buffers::name(plan, output), literal::host_type(plan.buffers[output].element.scalar));
    let bit = if op.fold().is_bitwise() { "bit_" } else { "" };
    let returned = format!("Library::template reduce<Op::{bit}{op}>(call)");
    lines.push(match (has_lines, plan.buffers[output].count) {
        (_, count) if literal::is_short_float(rounded) => {
            let results = format!("results_as<{}>({returned}, {count})", library_type(rounded));
            format!("auto results = {results};\nauto {name} = (uint16_t *)results.data();")
        }
        (false, _) => format!("{result} {name}[] = {{({result}){returned}}};"),
        (true, count) => format!("auto {name} = results_as<{result}>({returned}, {count});"),
    });
    lines.join("\n")
}
