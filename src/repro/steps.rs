//! Prints a plan as C statements: buffers, inputs and launches.

use itertools::Itertools;

use super::literal;
use super::subject::Subject;
use crate::model::case::Case;
use crate::model::element::{Bits, Element, Scalar};
use crate::model::input::{Base, Comb, Noise, PERIOD, Sequence};
use crate::model::plan::{Arg, Buffer, Contents, Launch, PAD_BYTE, Plan};

/// Values up to this many bytes are listed on one line.
const LIST_WIDTH: usize = 100;

/// The variable that holds a plan's buffer.
pub fn name(plan: &Plan, buffer: usize) -> String {
    let role = plan.buffers[buffer].role;
    match plan.buffers[..buffer].iter().filter(|earlier| earlier.role == role).count() {
        0 => role.into(),
        earlier => format!("{role}{}", earlier + 1),
    }
}

/// The place in a buffer of one component of element `i`.
pub fn cell(element: Element, lane: &str) -> String {
    if element.slots() == 1 { "i".into() } else { format!("{} * i + {lane}", element.slots()) }
}

/// The statements that run a plan, up to its last launch.
pub fn print(subject: &Subject, case: &Case, plan: &Plan) -> Vec<String> {
    let mut steps = Vec::new();
    for (number, buffer) in plan.buffers.iter().enumerate() {
        let name = name(plan, number);
        steps.push(allocate(subject, &name, buffer));
        steps.extend(fill(&name, buffer, case));
    }
    steps.push("upload();".into());
    steps.extend(plan.launches().iter().map(|launch| print_launch(subject, plan, launch)));
    steps
}

fn allocate(subject: &Subject, name: &str, buffer: &Buffer) -> String {
    let (scalar, slots) = (buffer.element.scalar, buffer.element.slots());
    let guard = if subject.sanitizer.is_some() { 0 } else { buffer.guard };
    let kind = match buffer.contents {
        _ if buffer.read_only => "READ_ONLY",
        Contents::Poisoned => "UNWRITTEN",
        _ => "WRITABLE",
    };
    format!(
        "buffer *{name} = allocate(\"{name}\", {kind}, {}, {}, {}, {}, {});",
        scalar.bytes(),
        buffer.lead * slots,
        buffer.count * slots,
        guard * slots,
        literal::bits(scalar, buffer.poison)
    )
}

pub fn fill(name: &str, buffer: &Buffer, case: &Case) -> Vec<String> {
    let element = buffer.element;
    let (scalar, lanes) = (element.scalar, usize::from(element.lanes));
    let each = |count, cell: &str, value: &str| {
        format!("for (u64 i = 0; i < {count}; i++) put({name}, {cell}, {value});")
    };
    let (operand, size) = match buffer.contents {
        Contents::Poisoned | Contents::Input { size: 0, .. } => return Vec::new(),
        Contents::Filled(bits) => {
            return vec![each(buffer.count * element.slots(), "i", &literal::bits(scalar, bits))];
        }
        Contents::Input { operand, size } => (operand, size),
    };
    let mut steps = Vec::new();
    for lane in 0..lanes {
        let stream = case.input.stream(operand * lanes + lane);
        let cell = cell(element, &lane.to_string());
        let at = |index| literal::bits(scalar, stream.at(scalar, case.input.phase, index));
        let plants = stream.plants(size);
        let is_flat = plants.is_empty() && matches!(stream.base, Base::Flat(_));
        let list = (size <= LIST_WIDTH as u64).then(|| (0..size).map(at).join(", "));
        if let Some(list) = list.filter(|list| !is_flat && list.len() <= LIST_WIDTH) {
            let values = format!("{name}_{lane}");
            steps.push(format!("const u64 {values}[] = {{{list}}};"));
            steps.push(each(size, &cell, &format!("{values}[i]")));
            continue;
        }
        let (table, formula) = formula(stream, scalar, case.input.phase, &format!("{name}_{lane}"));
        steps.extend(table);
        steps.push(each(size, &cell, &formula));
        let plants = plants.iter().map(|&(index, _)| {
            format!("put({name}, {}, {});", index * element.slots() + lane as u64, at(index))
        });
        steps.extend(plants.chunks(3).into_iter().map(|mut few| few.join(" ")));
    }
    if element.padded {
        let pad = Bits::from_le_bytes([PAD_BYTE; 8]) & scalar.mask();
        steps.push(each(size, &cell(element, "3"), &format!("{pad:#x}")));
    }
    steps
}

/// An expression for a stream's element `i`, and the table that it reads if it needs one.
fn formula(stream: &Sequence, scalar: Scalar, phase: u64, table: &str) -> (Option<String>, String) {
    let bits = |bits: &Bits| literal::bits(scalar, *bits);
    let formula = match &stream.base {
        Base::Flat(value) => bits(value),
        Base::Comb(Comb { rest, tooth, first, step, count }) => {
            let [first, step, count] = [first, step, count].map(|&n| literal::integer(n.into()));
            format!(
                "i >= {first} && (i - {first}) % {step} == 0 && (i - {first}) / {step} < {count} ? {} : {}",
                bits(tooth),
                bits(rest)
            )
        }
        Base::Ramp { start, step } if scalar.is_float() => {
            let [start, step] = [start, step].map(|&bits| literal::double(scalar.float(bits)));
            format!("{scalar}({start} + {step} * (double)i)")
        }
        Base::Ramp { start, step } if scalar == Scalar::Bool => {
            format!("({start} + {step} * i) & 1")
        }
        Base::Ramp { start, step } => format!("{} + {} * i", bits(start), bits(step)),
        Base::Noise(Noise { seed, mask, palette }) => {
            let values =
                format!("const u64 {table}[] = {{{}}};", palette.iter().map(bits).join(", "));
            let place = format!("{} + (i + {phase}) % {PERIOD}", u64::from(*seed) * PERIOD);
            return (
                Some(values),
                format!("noise({place}, {table}, {}, {mask:#x})", palette.len()),
            );
        }
    };
    (None, formula)
}

fn print_launch(subject: &Subject, plan: &Plan, launch: &Launch) -> String {
    let kernel = subject.programs.kernel_number(&launch.kernel);
    let geometry = launch.geometry;
    let sizes = |sizes: [u64; 3]| sizes[..geometry.dimensions].iter().join(", ");
    let args = launch.args.iter().map(|arg| match *arg {
        Arg::Buffer { buffer, skip } => format!("BUFFER({}, {skip})", name(plan, buffer)),
        Arg::Local { bytes } => format!("LOCAL({bytes})"),
        Arg::Value { element, bits } => {
            format!("VALUE({}, {})", element.bytes(), words(element, bits))
        }
    });
    let args = args.format(", ");
    if subject.is_cuda() {
        let (grid, block) = (sizes(geometry.grid()), sizes(geometry.block.unwrap_or([1; 3])));
        let shared = launch.shared;
        format!("launch(kernel_{kernel}(), dim3({grid}), dim3({block}), {shared}, {{{args}}});")
    } else {
        let block = geometry.block.map_or("NULL".into(), |b| format!("(size_t[]){{{}}}", sizes(b)));
        format!(
            "launch(kernels[{kernel}], {}, (size_t[]){{{}}}, {block}, {}, (arg[]){{{args}}});",
            geometry.dimensions,
            sizes(geometry.items),
            launch.args.len()
        )
    }
}

/// A value with `bits` in every component, as 64-bit words.
fn words(element: Element, bits: Bits) -> String {
    if element.slots() == 1 {
        return literal::bits(element.scalar, bits);
    }
    let width = element.scalar.width();
    let word = (0..64 / width).fold(0, |word, lane| word | bits << (lane * width));
    (0..element.bytes().div_ceil(8)).map(|_| format!("{word:#x}")).join(", ")
}
