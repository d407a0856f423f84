//! Prints `run.sh`, which builds a reproducer and turns what it does into an exit status.

use itertools::Itertools;
use minijinja::context;

use super::library;
use super::source::{self, CHOICE};
use super::subject::Subject;
use super::template::render;
use crate::model::outcome::Verdict;
use crate::model::plan::Plan;
use crate::model::sanitizer::Sanitizer;

/// A slow pace for making, copying and checking buffers.
const BYTES_PER_SECOND: u64 = 50 << 20;

/// How long the program may run.
pub fn seconds(subject: &Subject) -> u64 {
    // Showing a hang takes the whole time. PoCL may compile for seconds at the first launch.
    let base = if subject.failure.verdict == Verdict::Hang { 15 } else { 90 };
    base + subject.plans().map(Plan::bytes).sum::<u64>() / BYTES_PER_SECOND
}

/// A word that the shell takes as it is.
pub fn quote(word: &str) -> String {
    format!("'{}'", word.replace(char::is_control, " ").replace('\'', r"'\''"))
}

pub fn print(subject: &Subject) -> anyhow::Result<String> {
    let Subject { failure, programs, sanitizer, .. } = subject;
    let several = programs.programs.len() > 1;
    let builds = programs.programs.iter().enumerate().map(|(number, program)| {
        let choice = several.then(|| format!("-D{CHOICE}={number}"));
        let lines = sanitizer.map(|_| "-lineinfo".to_owned());
        let options = source::cuda_options(program).1.into_iter().chain(choice).chain(lines);
        options.map(|option| format!(" {}", quote(&option))).join("")
    });
    let values = context! {
        library => subject.plan.call().map(|call| library::build_lines(subject, call)),
        cuda => subject.is_cuda(),
        builds => builds.collect_vec(),
        verdict => failure.verdict.to_string(),
        killed => failure.error.contains("KILL"),
        seconds => seconds(subject),
        generic => !subject.case.variant.specialise,
        rusticl => subject.device.platform.contains("rusticl"),
        tool => sanitizer.map(Sanitizer::program),
        flags => sanitizer.map(Sanitizer::flags),
        headlines => Sanitizer::headlines().map(quote).collect_vec(),
    };
    render(include_str!("script.jinja"), values)
}
