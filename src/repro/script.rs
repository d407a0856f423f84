//! Prints `run.sh`, which builds a reproducer and turns what it does into an exit status.

use anyhow::Result;
use itertools::Itertools;
use minijinja::{Value, context};

use super::source::Programs;
use super::subject::Subject;
use super::template::render;
use super::toolchain::{Build, Finds, Toolchain};
use crate::model::adapter::{Adapter, Compiler, Program};
use crate::model::device::Device;
use crate::model::finding::Blame;
use crate::model::outcome::Verdict;
use crate::model::sanitizer::Sanitizer;
use crate::store::hide_home;
use crate::system::tool::{PYTHON, Tool};

/// A word that the shell takes as it is.
fn quote(word: &str) -> String {
    format!("'{}'", word.replace(char::is_control, " ").replace('\'', r"'\''"))
}

pub fn quote_all(words: impl IntoIterator<Item = String>) -> String {
    words.into_iter().map(|word| format!(" {}", quote(&word))).collect()
}

/// The script for a device. `own` has the failure's values, and those of its kind of test.
pub fn print(device: &Device, library: Option<Tool>, own: Value) -> Result<(String, String)> {
    let toolchain = Toolchain::of(device.api);
    let by_name = toolchain.finds_device == Finds::ByName;
    let platform = if by_name { String::new() } else { format!("{}: ", device.platform) };
    let Tool { variable, names } = library.unwrap_or(toolchain.compiler());
    let usual = context! {
        tool => context! { variable, names => names.to_vec() },
        device => quote(&if device.interprets_ptx() { String::new() } else { platform + &device.name }),
        simulated => device.interprets_ptx(),
        rusticl => device.platform.contains("rusticl"),
        nvcc => toolchain.build == Build::Nvcc,
    };
    let text = render(include_str!("templates/script.jinja"), &context! { ..usual, ..own })?;
    Ok(("run.sh".into(), text))
}

fn for_case(subject: &Subject, library: Option<Tool>, own: Value) -> Result<(String, String)> {
    let sanitizer = subject.failure.sanitizer;
    let values = context! {
        generic => !subject.case.variant.specialise,
        recompiles => subject.device.specialises
            && (subject.failure.verdict, subject.failure.blame) == (Verdict::Crash, Blame::Runtime),
        sanitizer => sanitizer.map(Sanitizer::program),
        sanitizer_name => sanitizer.map(|it| if it == Sanitizer::Validation { "the validation layer" } else { it.program() }),
        sanitizer_flags => sanitizer.map(Sanitizer::flags),
        headlines => Sanitizer::headlines().map(quote).collect_vec(),
        ..context! { ..subject.values(), ..own }
    };
    print(subject.device, library, values)
}

pub fn for_kernel(subject: &Subject, programs: &Programs, own: Value) -> Result<(String, String)> {
    let lines = subject.failure.sanitizer.map(|_| "-lineinfo".to_owned());
    let options = |program| quote_all(programs.options(program).into_iter().chain(lines.clone()));
    let builds = programs.programs.iter().map(|program| options(program)).collect_vec();
    for_case(subject, None, context! { builds, ..own })
}

pub fn for_library(
    subject: &Subject,
    adapter: &Adapter,
    program: &str,
) -> Result<(String, String)> {
    let compiler =
        if let Program::Compiled(compiler) = adapter.program { Some(compiler) } else { None };
    let folder = adapter.folder.as_ref().map(|folder| {
        let folder = hide_home(&format!("{}/", folder.display()));
        let in_home = folder.strip_prefix("~/").map(|rest| format!("\"$HOME\"/{}", quote(rest)));
        in_home.unwrap_or(quote(&folder))
    });
    // For a platform's first device, the platform's name alone also works on another machine. A command
    // expects both names.
    let (device, finds) = (subject.device, Toolchain::of(subject.device.api).finds_device);
    let whole = device.address.ordinal != 0 || matches!(adapter.program, Program::Command(_));
    let name = format!("{}: {}", device.platform, if whole { &device.name } else { "" });
    let library = context! {
        device => (finds == Finds::ByPlatformAndName).then(|| quote(&name)),
        gpu => (finds == Finds::ByName).then(|| quote(&device.name)),
        flags => compiler.map(|compiler| compiler.flags().join(" ")),
        options => quote_all(adapter.options.clone()),
        sycl => compiler == Some(Compiler::Sycl),
        folder,
        program,
    };
    for_case(subject, Some(compiler.map_or(PYTHON, Compiler::tool)), context! { library })
}
