//! Drafts the target file of a shader. Its module says what it takes.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Result, anyhow, bail};
use itertools::{Itertools, chain};
use regex::Regex;

use super::conclude::{self, named_operator};
use super::instance::{self, Build, Instance, TYPES};
use super::kernel::{LOG_LINES, Request, WG};
use super::options::{Options, macro_name};
use super::outcome::{Draft, GaveUp, Undrafted};
use super::signature::{Kind, Parameter, Signature};
use crate::backend::vulkan::Shader;
use crate::backend::{Unbuilt, adapter};
use crate::model::api::Api;
use crate::model::case::SUBGROUP;
use crate::model::device::Device;
use crate::model::element::Element;
use crate::model::shader::{Binding, Constant, DEFAULT, Interface};
use crate::model::source_line::numbered;
use crate::worker::Runner;

/// The most macros that are guessed, since each costs a build.
const MAX_GUESSES: usize = 12;

/// The macro that the first error may be for lack of, and a value for it.
fn missing_macro(log: &str, source: &str, defined: &[String]) -> Option<String> {
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [
            r"(?m)^(.+:\d+): error: (?:'(\w+)' : undeclared identifier|no definition in scope for identifier: `([A-Z_]+)`)?",
            r"\b[A-Z][A-Z0-9_]*\b\s*[\w(]",
        ]
        .map(|it| Regex::new(it).expect("a valid pattern"))
    });
    let error = PATTERNS[0].captures(log)?;
    let line = numbered(source, "").flatten().find(|line| line.place() == error[1])?;
    let is_new = |name: &&str| defined.iter().all(|it| macro_name(it) != *name);
    // A type stands before a name or a bracket, and the log does not say which word it stumbled on.
    let words = PATTERNS[1].find_iter(&line.text).map(|it| it.as_str()[..it.len() - 1].trim());
    let mut types = words.filter(|name| {
        is_new(name) && line.text.contains(&format!("{name} "))
            || line.text.contains(&format!("{name}("))
    });
    Some(match error.get(2).or(error.get(3)).map(|it| it.as_str()).filter(is_new) {
        Some(name) => format!("{name}={}", instance::integers(name, false)[0]),
        None => format!("{}={}", types.find(is_new)?, TYPES[0]),
    })
}

fn constant(all: &[Constant], number: u32) -> &'static str {
    let Some(own) = all.iter().find(|it| it.number == number) else { return DEFAULT };
    let name = own.name.to_lowercase();
    match () {
        _ if own.is_width => "wg",
        _ if ["subgroup", "warp", "wave"].iter().any(|it| name.contains(it))
            && !name.contains("num") =>
        {
            SUBGROUP
        }
        _ if own.has_default => DEFAULT,
        _ => instance::integers(&name, false)[0].trim_matches(['{', '}']),
    }
}

fn kind(binding: &Binding) -> Kind {
    let scalars = binding.fields.iter().map(|it| it.scalar).collect_vec();
    let of = binding.fields.first().filter(|_| scalars.iter().all_equal());
    let of = of.map(|it| Element { scalar: it.scalar, lanes: it.lanes, padded: it.lanes == 3 });
    let is_table =
        binding.is_read_only && !binding.is_open && scalars.iter().all(|it| it.bytes() == 4);
    match () {
        _ if is_table && !scalars.is_empty() => {
            // Padding becomes fields of its own.
            let at = |offset| {
                binding
                    .fields
                    .iter()
                    .find(|it| it.offset == offset)
                    .map_or(scalars[0], |it| it.scalar)
            };
            Kind::Table((0..binding.fields[scalars.len() - 1].end()).step_by(4).map(at).collect())
        }
        _ if binding.is_measured => Kind::Measured(of),
        _ => Kind::Global { of, constant: binding.is_read_only },
    }
}

fn signature(interface: &Interface) -> Signature {
    let count = interface.bindings.last().map_or(0, |last| last.number + 1);
    let bound =
        (0..count).map(|number| match interface.descriptors().find(|it| it.number == number) {
            Some(binding) => Parameter { name: binding.name.clone(), kind: kind(binding) },
            None => Parameter { name: "unused".into(), kind: Kind::Unused },
        });
    let pushed = interface
        .pushed
        .iter()
        .map(|it| Parameter { name: it.name.clone(), kind: Kind::Scalar(it.scalar) });
    Signature { parameters: chain(bound, pushed).collect(), shares: false }
}

pub fn draft(
    request: &Request,
    path: &Path,
    mut options: Options,
    runner: Result<Runner, String>,
) -> Result<Draft> {
    let (file, mut guesses, mut notes) = (request.file, Vec::new(), Vec::new());
    let reader = Device { api: Api::Vulkan, subgroups: vec![32], ..adapter::host_device() };
    let mut name = request.kernel.unwrap_or("main").to_owned();
    let (mut build, interface) = loop {
        let build = Build {
            source: file.file_name().unwrap_or_default().to_string_lossy().into(),
            kernel: name.clone(),
            options: options.words()?,
            needs: Vec::new(),
            constants: Vec::new(),
        };
        let kernel = instance::kernel(&build.skeleton(path)?, WG, &reader)?;
        match Shader::interface(&kernel) {
            Ok(interface) => break (build, interface),
            Err(Unbuilt::Missing(names)) if request.kernel.is_none() && !names.is_empty() => {
                let is_likely =
                    |name: &&String| name.contains("reduc") || named_operator(name).is_some();
                name.clone_from(names.iter().find(is_likely).unwrap_or(&names[0]));
                let others = names.iter().filter(|it| **it != name).join(", ");
                notes.extend(
                    (names.len() > 1)
                        .then(|| format!("--kernel picks another of its kernels: {others}.")),
                );
            }
            Err(Unbuilt::Rejected(log)) => {
                if instance::missing_headers(&log).iter().any(|name| options.find_header(name)) {
                    continue;
                }
                let may_guess = guesses.len() < MAX_GUESSES;
                let Some(define) =
                    missing_macro(&log, &kernel.source, &options.defines).filter(|_| may_guess)
                else {
                    let log = log.lines().take(LOG_LINES).join("\n");
                    let tried = guesses
                        .first()
                        .map(|_| format!("\nThese were guessed: -D {}", guesses.join(" -D ")));
                    bail!(Undrafted(format!(
                        "`{name}` does not build:\n{log}{}\nGive the macros that your host code defines with -D, and the folders of headers with -I.",
                        tried.unwrap_or_default()
                    )));
                };
                options.defines.push(define.clone());
                guesses.push(define);
            }
            Err(other) => bail!("{}: {}", file.display(), other.reason(&name)),
        }
    };
    let count = interface.constants.iter().map(|it| it.number + 1).max().unwrap_or(0);
    build.constants =
        (0..count).map(|number| constant(&interface.constants, number).into()).collect();
    while build.constants.pop_if(|last| last == DEFAULT).is_some() {}
    let instance = Instance::new(build.clone(), build.skeleton(path)?, signature(&interface));
    let mut runner = match runner {
        Ok(runner) => runner,
        Err(cause) => return conclude::untried(&instance, &cause),
    };
    let facts = runner.inspect(&*instance.kernel(WG, &runner.device)?)?;
    let facts =
        facts.map_err(|log| anyhow!("`{name}` does not build on {}: {log}", runner.device.id))?;
    let doubtful =
        guesses.iter().filter(|it| it.ends_with(|c: char| c.is_ascii_digit())).collect_vec();
    match conclude::experiment(&mut runner, path, &instance, facts, &doubtful) {
        Ok(draft) => Ok(Draft { notes: [draft.notes, notes].concat(), ..draft }),
        Err(error) if error.is::<Undrafted>() || error.is::<GaveUp>() => {
            let lines = chain!(
                [format!("no description fits `{name}`: {error}.")],
                notes,
                conclude::start(&instance)?
            );
            bail!(Undrafted(lines.collect_vec().join("\n").trim_end().into()))
        }
        Err(error) => Err(error),
    }
}
