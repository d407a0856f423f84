//! Prints the host's copy of each buffer, in statements that are both C and C++.

use itertools::Itertools;
use minijinja::{Value, context};

use super::cells::{self, Assignment, Block, Values, place};
use super::literal::{self, constant};
use super::subject::Subject;
use super::toolchain::{Build, Toolchain};
use crate::model::case::Case;
use crate::model::element::Scalar;
use crate::model::lines::Lattice;
use crate::model::outcome::Verdict;
use crate::model::plan::{Arg, Buffer, Contents, Plan};

/// Of each kind of padding, this many stretches are checked, and the last.
const MAX_GAPS: u64 = 8;

/// The variable that holds a plan's buffer.
pub fn name(plan: &Plan, buffer: usize) -> String {
    let role = plan.buffers[buffer].role;
    match plan.buffers[..buffer].iter().filter(|earlier| earlier.role == role).count() {
        0 => role.into(),
        earlier => format!("{role}{}", earlier + 1),
    }
}

/// Eight bytes of a buffer's poison.
fn poison(buffer: &Buffer) -> String {
    let shifts = (0..64).step_by(buffer.element.scalar.width() as usize);
    format!("{:#x}", shifts.fold(0, |word, shift| word | buffer.poison << shift))
}

fn assign(name: &str, table: &str, scalar: Scalar, assignment: &Assignment) -> String {
    let Assignment { first, stride, count, ref values } = *assignment;
    let each = |value: String| match count {
        1 if matches!(values, Values::Same(_)) => format!("{name}[{first}] = {value};"),
        _ => format!(
            "for (size_t i = 0; i < {count}; i++) {name}[{}] = {value};",
            place(first, stride, "i")
        ),
    };
    match *values {
        Values::Same(bits) => each(constant(scalar, bits)),
        Values::List(ref list) => {
            let at =
                if count > list.len() as u64 { format!("i % {}", list.len()) } else { "i".into() };
            let list = literal::list('{', list.iter().map(|&bits| constant(scalar, bits)), '}');
            let copy = match (first, stride, &*at) {
                (0, 1, "i") => format!("memcpy({name}, {table}, sizeof {table});"),
                _ => each(format!("{table}[{at}]")),
            };
            format!("{} {table}[] = {list};\n{copy}", literal::host_type(scalar))
        }
        Values::Ramp(start, step) => {
            let [start, step] = [start, step].map(|bits| match scalar.is_float() {
                true => literal::double(scalar.float(bits)),
                false => constant(scalar, bits),
            });
            each(match scalar {
                Scalar::Bool => format!("({start} + {step} * i) & 1"),
                Scalar::F16 | Scalar::Bf16 => format!("{scalar}({start} + {step} * i)"),
                _ => format!("{start} + {step} * i"),
            })
        }
    }
}

/// A buffer's name and size, and the statements that make its host copy.
pub fn print(subject: &Subject, case: &Case, plan: &Plan, number: usize) -> Value {
    let (buffer, name) = (&plan.buffers[number], name(plan, number));
    let (scalar, api) = (buffer.element.scalar, subject.device.api.dialect());
    let bytes = (buffer.bytes() + subject.guard(buffer) * buffer.element.bytes()).max(1);
    let host = literal::host_type(scalar);
    let is_c = Toolchain::of(subject.device.api).build != Build::Nvcc && plan.call().is_none();
    let cast = if is_c { String::new() } else { format!("({host} *)") };
    let mut statements = format!("{host} *{name} = {cast}poisoned({bytes}, {});", poison(buffer));
    let mut tables =
        (0..).map(|n| format!("{name}_values{}", if n == 0 { "".into() } else { n.to_string() }));
    for Block { lines, assignments } in cells::blocks(buffer, case) {
        let to = if lines.is_some() { "line" } else { &name };
        let body = assignments
            .iter()
            .zip(&mut tables)
            .map(|(it, table)| assign(to, &table, scalar, it))
            .join("\n");
        statements += &match lines.map(|lines| cells::line_loop(&lines, "/")) {
            None if body.is_empty() => body,
            None => format!("\n{body}"),
            Some(([first, end, every], start)) => format!(
                "\nfor (size_t n = {first}; n < {end}; n += {every}) {{\n{host} *line = {name} + {start};\n{body}\n}}"
            ),
        };
    }
    let tracked = subject.failure.sanitizer.is_some() && api.tracks_unwritten;
    context! { name, bytes, statements, unwritten => tracked && buffer.contents == Contents::Poisoned }
}

/// The bytes of the first and the last stretches of a buffer's padding.
fn gaps(buffer: &Buffer) -> impl Iterator<Item = (i64, i64)> {
    let width = buffer.element.bytes();
    buffer.layout.iter().flat_map(Lattice::gaps).flat_map(move |gaps| {
        let runs = (0..gaps.runs.min(MAX_GAPS)).chain([gaps.runs - 1]).dedup();
        let starts = runs.map(move |run| (buffer.lead + gaps.start(run)) * width);
        starts.map(move |start| (start as i64, (start + gaps.len * width) as i64))
    })
}

/// For an overrun, the ranges of bytes in the first `count` buffers that must stay as they are.
pub fn guards(subject: &Subject, count: usize, front: u64) -> Vec<Value> {
    let buffers = subject.plan.buffers[..count].iter().enumerate();
    let buffers = buffers.filter(|_| subject.failure.verdict == Verdict::Overrun);
    let ranges = buffers.flat_map(|(number, buffer)| {
        let (start, end) = (-(front as i64), buffer.guarded_bytes() as i64);
        let lead = (buffer.lead * buffer.element.bytes()) as i64;
        let ranges = match buffer.read_only {
            true => vec![(start, end)],
            false => [(start, lead), (buffer.bytes() as i64, end)]
                .into_iter()
                .chain(gaps(buffer))
                .collect(),
        };
        let (name, poison) = (name(&subject.plan, number), poison(buffer));
        ranges
            .into_iter()
            .map(move |(from, to)| context! { name => &name, poison => &poison, from, to })
    });
    ranges.collect()
}

/// The short float types for which the program needs conversions.
pub fn short_floats(subject: &Subject) -> Vec<Value> {
    let plans = || subject.cases().map(|(_, plan)| plan);
    let args = plans().flat_map(Plan::launches).flat_map(|launch| &launch.args);
    let values = args.flat_map(|arg| match arg {
        Arg::Value { element, .. } => vec![element.scalar],
        Arg::Struct(fields) => fields.iter().map(|field| field.0).collect(),
        _ => Vec::new(),
    });
    let held = plans().flat_map(|plan| &plan.buffers).map(|buffer| buffer.element.scalar);
    let floats = held.chain(values).filter(|&of| literal::is_short_float(of)).unique();
    let describe = |scalar: Scalar| {
        let (name, format) = (scalar.to_string(), scalar.format()?);
        Some(
            context! { name, fraction => format.precision - 1, bias => (1 << (scalar.width() as i32 - format.precision - 1)) - 1, width => scalar.width(), finite => scalar == Scalar::F8E4M3 },
        )
    };
    floats.filter_map(describe).collect()
}
