//! Puts the kernel, the plan and the check together in one short C or CUDA file.

use itertools::Itertools;
use minijinja::context;
use regex::Regex;

use super::source::{self, CHOICE, Programs};
use super::subject::Subject;
use super::template::render;
use super::{judge, literal, script, steps};
use crate::model::case::{MAX_REPEATS, Memory};
use crate::model::input::GOLDEN_GAMMA;
use crate::model::outcome::Verdict;
use crate::model::plan::{ARG_INFO, GUARD_BYTES, Kernel};
use crate::store::hide_home;

/// The most lines beside the kernel's.
const MAX_LINES: usize = 119;

/// OpenCL kernels get sub-buffers, whose start NVIDIA's driver 580 wants at a multiple of 512.
const OPENCL_GUARD_BYTES: u64 = 4 * GUARD_BYTES;

/// Stand-ins for the parts whose lines are counted apart. No escaped text has a control character.
const KERNEL_SLOT: &str = "\u{1}";
const STEPS_SLOT: &str = "\u{2}\n";

pub fn print(subject: &Subject) -> anyhow::Result<String> {
    let steps = statements(subject);
    let mut frame = frame(subject, &steps.concat())?;
    // Both slots have a line in the frame, and the kernel brings up to four of ours.
    let room = |frame: &str| (MAX_LINES - 2).saturating_sub(frame.lines().count()).max(1);
    if steps.len() > room(&frame) {
        frame = frame.replace("\n\n", "\n");
    }
    let body = pack(steps, room(&frame)).iter().map(|line| format!("    {line}\n")).join("");
    let (programs, source) = (&subject.programs, &subject.target.text.source);
    let text = match subject.is_cuda() {
        true => programs.text(source, |p| (cuda_head(subject, p), cuda_tail(programs, p))),
        false => source::raw_string(&programs.text(source, |_| Default::default())),
    };
    Ok(frame.replacen(STEPS_SLOT, &body, 1).replacen(KERNEL_SLOT, &text, 1))
}

/// The body of the function that runs the case once.
fn statements(subject: &Subject) -> Vec<String> {
    let mut statements = Vec::new();
    for (case, plan) in &subject.before {
        statements.push("{ /* The fault needs this case to run first. */".into());
        let steps = steps::print(subject, case, plan).into_iter().chain(["finish(0); }".into()]);
        statements.extend(steps.map(|step| format!("    {step}")));
    }
    statements.extend(steps::print(subject, subject.case, &subject.plan));
    // Reading back what a kernel never wrote is itself a report under initcheck.
    if subject.sanitizer.is_some() {
        statements.push("finish(0);".into());
    } else {
        statements.push("finish(1);".into());
        statements.extend(judge::print(subject));
    }
    statements
}

/// Joins the shortest neighbours until the statements fit in `room` lines.
fn pack(mut lines: Vec<String>, room: usize) -> Vec<String> {
    while lines.len() > room {
        let lengths = lines.iter().tuple_windows().map(|(a, b)| a.len() + b.len());
        let at = lengths.position_min().expect("there are two lines");
        let next = lines.remove(at + 1);
        lines[at] = format!("{} {}", lines[at], next.trim_start());
    }
    lines
}

/// How many times to run the case so that its fault is all but sure to show.
pub fn runs(subject: &Subject) -> u64 {
    let failure = subject.failure;
    let rounds = match failure.hits < failure.tries {
        // This many runs all miss once in a million times: (1 - p)^(14 / p) < e^-14.
        true => (14 * u64::from(failure.tries)).div_ceil(failure.hits.max(1).into()),
        // A race that showed in every try may still miss a single run.
        false if subject.sanitizer.is_none() && subject.plan.bytes() < 1 << 20 => 10,
        false => 1,
    };
    (rounds * u64::from(subject.case.repeats)).min(MAX_REPEATS.into())
}

/// Everything but the kernel's text and the statements.
fn frame(subject: &Subject, statements: &str) -> anyhow::Result<String> {
    let Subject { failure, device, .. } = subject;
    let calls = |name: &str| {
        Regex::new(&format!(r"\b{name}\(")).expect("a name is a pattern").is_match(statements)
    };
    let conversions = literal::conversions().into_iter().filter(|function| calls(&function.0));
    // A case that passes an offset pointer needs SVM or USM, so those serve every case.
    let cases = [subject.case].into_iter().chain(subject.before.iter().map(|run| run.0));
    let memory = cases.map(|case| case.variant.memory).find(|&memory| memory != Memory::Buffer);
    let memory =
        if subject.is_cuda() { "cuda".into() } else { memory.unwrap_or_default().to_string() };
    let front = match memory.as_str() {
        _ if subject.sanitizer.is_some() => 0,
        "buffer" => OPENCL_GUARD_BYTES,
        _ => GUARD_BYTES,
    };
    let wanted = match subject.is_cuda() {
        true => device.name.clone(),
        false => format!("{}: {}", device.platform, device.name),
    };
    // An error is the fault only where the finding is one; a smaller device may refuse the case.
    let status = |is_fault: bool| if is_fault { 1 } else { 2 };
    let verdict = failure.verdict;
    let values = context! {
        title => literal::comment(&hide_home(&failure.title)),
        cuda => subject.is_cuda(),
        sanitizer => subject.sanitizer.map(|tool| tool.to_string()),
        wanted => literal::string(&wanted),
        call_status => status(matches!(verdict, Verdict::ApiError | Verdict::ResourceError)),
        build_status => status(verdict == Verdict::BuildError),
        buffers => subject.plans().map(|plan| plan.buffers.len()).max(),
        conversions => conversions.map(|function| function.1).collect_vec(),
        noise => calls("noise").then(|| format!("{GOLDEN_GAMMA:#x}")),
        initial => calls("initial"),
        runs => runs(subject),
        seconds => script::seconds(subject) / 3,
        kernels => kernels(subject),
        kernel_count => subject.programs.kernels.len().max(1),
        several => subject.programs.programs.len() > 1,
        choice => CHOICE,
        kernel_slot => KERNEL_SLOT,
        steps_slot => STEPS_SLOT.trim_end(),
        memory,
        front,
    };
    render(include_str!("program.jinja"), values)
}

/// What gives the host its kernels: builds in OpenCL, and functions that name them in CUDA.
fn kernels(subject: &Subject) -> String {
    let programs = &subject.programs;
    let several = programs.programs.len() > 1;
    let mut lines = programs.kernels.iter().enumerate().map(|(number, kernel)| {
        let program = programs.program_number(kernel);
        if subject.is_cuda() {
            return format!("const void *kernel_{number}();");
        }
        let choice = several.then(|| format!("-D{CHOICE}={program}"));
        let options = kernel.options.iter().chain(&choice).map(String::as_str);
        let options = hide_home(&options.chain([ARG_INFO]).join(" "));
        let (name, options) = (literal::string(&kernel.name), literal::string(&options));
        format!("kernels[{number}] = build({name}, {options});")
    });
    lines.join(" ")
}

/// What a CUDA program needs before its source.
fn cuda_head(subject: &Subject, program: &Kernel) -> String {
    let (macros, _) = source::cuda_options(program);
    let number = subject.programs.program_number(program);
    let kernels =
        subject.programs.kernels.iter().filter(|kernel| kernel.program == program.program);
    let texts =
        kernels.clone().map(|kernel| kernel.name.as_str()).chain([&macros, &*program.source]);
    let mentions = |word| texts.clone().any(|text| text.contains(word));
    let headers = [("__half", "cuda_fp16.h"), ("__nv_bfloat16", "cuda_bf16.h")].into_iter();
    let headers =
        headers.filter(|header| mentions(header.0)).map(|h| format!("#include <{}>\n", h.1));
    // Programs are linked together, and a kernel is known by the address of its name.
    let names = kernels.filter_map(|kernel| kernel.name.split('<').next()?.rsplit("::").next());
    let renames = names.filter(|_| number > 0).unique();
    let renames = renames.map(|name| format!("#define {0} {0}_{number}\n", name.trim()));
    headers.chain(renames).chain([macros.clone()]).collect()
}

/// The functions, after a CUDA source, that give the host the addresses of its kernels.
fn cuda_tail(programs: &Programs, program: &Kernel) -> String {
    let kernels = programs.kernels.iter().enumerate().filter(|k| k.1.program == program.program);
    let functions = kernels.map(|(number, kernel)| {
        let name = kernel.name.trim_start_matches("::").replace(char::is_control, " ");
        format!("const void *foldfuzz::kernel_{number}() {{ return (const void *)::{name}; }}\n")
    });
    functions.collect()
}
