//! Prints the reproducer of a kernel's finding: a host program in C or CUDA, and the kernel.

use anyhow::Result;
use itertools::Itertools;
use minijinja::{Value, context};

use super::source::Programs;
use super::subject::Subject;
use super::template::{Files, render_c};
use super::toolchain::{Build, Toolchain};
use super::{buffers, literal, results, script, shaders};
use crate::model::case::Memory;
use crate::model::element::Scalar;
use crate::model::plan::{Arg, GUARD_BYTES, Launch, Plan};
use crate::spec;

pub fn print(subject: &Subject) -> Result<Files> {
    let toolchain = Toolchain::of(subject.device.api);
    let programs = Programs::of(subject.cases().map(|(_, plan)| plan));
    // A case that passes an offset pointer needs SVM or USM, so those serve every case.
    let memories = subject.cases().map(|(case, _)| case.variant.memory);
    let memory = memories.filter(|&memory| memory != Memory::Buffer).last().unwrap_or_default();
    let front = match memory {
        _ if subject.failure.sanitizer.is_some() || !subject.may_use_poison() => 0,
        Memory::Buffer => toolchain.front_bytes,
        _ => GUARD_BYTES,
    };
    let code = match toolchain.build {
        Build::Embedded => shaders::print(subject, &programs)?,
        Build::AtRunTime | Build::Nvcc => print_source(subject, &programs),
    };
    let cases = subject.cases().map(|(case, plan)| {
        let buffers = (0..plan.buffers.len()).map(|at| buffers::print(subject, case, plan, at));
        let launches = plan.launches().iter().map(|one| {
            context! { kernel => programs.variable(&one.kernel), ..context! { ..geometry(one), ..(code.arguments)(plan, one) } }
        });
        context! { buffers => buffers.collect_vec(), launches => launches.collect_vec(), results => results::print(subject, (case, plan)), purpose => subject.purpose(case) }
    });
    let cases = cases.collect_vec();
    let (short_floats, text) = (buffers::short_floats(subject), format!("{cases:?}"));
    let math = ["NAN", "INFINITY", "isnan", "fabs", "signbit"].iter().any(|it| text.contains(it));
    let values = context! {
        math => math || !short_floats.is_empty(),
        memory => toolchain.memory.map_or(memory.to_string(), Into::into),
        kernels => code.kernels,
        guards => buffers::guards(subject, subject.plan.buffers.len(), front),
        short_floats,
        cases,
        front,
        ..subject.values()
    };
    let program = (toolchain.files[0].into(), render_c(toolchain.templates[0], &values)?);
    let script = script::for_kernel(subject, &programs, code.script)?;
    Ok(code.files.into_iter().chain([program, script]).collect())
}

/// What a template is told of a launch's arguments.
type Arguments<'a> = Box<dyn Fn(&Plan, &Launch) -> Value + 'a>;

/// The part of a reproducer that depends on the form of its kernels.
pub struct Code<'a> {
    pub files: Files,
    pub kernels: Vec<Value>,
    pub arguments: Arguments<'a>,
    /// What `run.sh` must know of them.
    pub script: Value,
}

fn print_source<'a>(subject: &Subject, programs: &Programs) -> Code<'a> {
    let (text, mut files) = spec::part(&programs.text(&subject.target.text.source));
    let kernels = programs.kernels.iter().map(|kernel| {
        let folder = (!files.is_empty()).then(|| "-I . -I include".to_owned());
        let (name, options) =
            (&kernel.name, programs.options(kernel).into_iter().chain(folder).join(" "));
        let (name, options) = (literal::string(name), literal::string(&options));
        context! { variable => programs.variable(kernel), name, options }
    });
    let kernels = kernels.collect();
    files.push((Toolchain::of(subject.device.api).files[1].into(), text));
    let arguments = Box::new(|plan: &Plan, launch: &Launch| {
        let args = launch.args.iter().enumerate();
        context! { args => args.map(|(number, arg)| argument(plan, format!("arg{number}"), arg)).collect_vec() }
    });
    Code { files, kernels, arguments, script: context! {} }
}

fn geometry(launch: &Launch) -> Value {
    let geometry = launch.geometry;
    let sides = |sides: [u64; 3]| sides[..geometry.dimensions].iter().join(", ");
    context! {
        dimensions => geometry.dimensions,
        items => sides(geometry.items),
        grid => sides(geometry.grid()),
        block => geometry.block.map(sides),
        shared => launch.shared,
    }
}

/// The variable that holds an argument, and its declaration unless it is a whole buffer's.
fn argument(plan: &Plan, name: String, arg: &Arg) -> Value {
    match *arg {
        Arg::Local { bytes } => context! { local => bytes },
        Arg::Buffer { buffer, skip: 0 } => {
            context! { name => format!("d_{}", buffers::name(plan, buffer)), pointer => true }
        }
        Arg::Buffer { buffer, skip } => {
            let declaration = format!("char *{name} = d_{} + {skip};", buffers::name(plan, buffer));
            context! { name, declaration, pointer => true }
        }
        Arg::Null => context! { declaration => format!("void *{name} = NULL;"), name },
        Arg::Struct(ref fields) => {
            let field = |(number, (scalar, _)): (usize, &(Scalar, _))| {
                format!("{} field{number};", literal::host_type(*scalar))
            };
            let values =
                fields.iter().map(|&(scalar, bits)| literal::constant(scalar, bits)).join(", ");
            let fields = fields.iter().enumerate().map(field).join(" ");
            context! { declaration => format!("struct {{ {fields} }} {name} = {{{values}}};"), name }
        }
        Arg::Value { element, bits } => {
            let host = literal::host_type(element.scalar);
            let value = literal::constant(element.scalar, bits);
            let declaration = match element.slots() as usize {
                1 => format!("{host} {name} = {value};"),
                slots => format!("{host} {name}[] = {{{}}};", vec![value; slots].join(", ")),
            };
            context! { name, declaration }
        }
    }
}
