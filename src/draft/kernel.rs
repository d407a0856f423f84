//! Drafts the target file of an OpenCL or CUDA kernel.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use itertools::{Itertools, chain};

use super::conclude::{self, named_operator};
use super::instance::{self, Build, Choice, Instance, TYPES, Unknowns};
use super::options::Options;
use super::outcome::{Draft, GaveUp, Undrafted};
use super::parse::{Definition, Unit};
use super::signature::{Signature, Unresolved};
use super::{lab, shader};
use crate::backend::{self, KernelFacts, adapter};
use crate::model::api::Api;
use crate::model::device::{Device, DeviceKind};
use crate::model::language::Language;
use crate::spec;
use crate::worker::Runner;

/// Without `--kernel`, this many of a file's kernels are tried before the user must choose.
const MAX_TRIED: usize = 4;
const MAX_LISTED: usize = 40;
pub const LOG_LINES: usize = 20;

/// The group size of the first build.
pub const WG: u64 = 256;

pub struct Request<'a> {
    pub file: &'a Path,
    pub kernel: Option<&'a str>,
    pub includes: &'a [PathBuf],
    pub defines: &'a [String],
}

struct Drafter<'a> {
    file: &'a Path,
    path: PathBuf,
    api: Api,
    options: Options,
    /// The runner of the device, or why there is no device.
    runner: Result<Runner, String>,
    /// The last source that was parsed, by its options.
    parsed: (Vec<String>, Unit),
}

fn listing(kernels: &[&Definition]) -> String {
    let more = kernels.len().saturating_sub(MAX_LISTED);
    let titles = kernels.iter().take(MAX_LISTED).map(|kernel| kernel.title());
    chain(titles, (more > 0).then(|| format!("and {more} more"))).join(", ")
}

/// A kernel's name, and its template's arguments if it has any.
fn split_instance(text: &str) -> (&str, Option<Vec<String>>) {
    let Some((name, rest)) = text.trim().strip_suffix('>').and_then(|it| it.split_once('<')) else {
        return (text.trim(), None);
    };
    let mut depth = 0;
    let arguments = rest.split(|c| {
        depth += i32::from("<({".contains(c)) - i32::from(">)}".contains(c));
        c == ',' && depth == 0
    });
    (name.trim(), Some(arguments.map(|it| it.trim().replace("{T}", TYPES[0])).collect()))
}

pub fn draft(request: &Request, path: &Path, device: Result<Device, String>) -> Result<Draft> {
    let (file, api) = (request.file, Language::of_sources(&[request.file]).api());
    let defines = request.defines.iter().map(|it| it.replace("{T}", TYPES[0])).collect_vec();
    // This reports a file that cannot be read under the name that the user gave it.
    spec::joined_source(file, &[])?;
    let options = Options::new(file, request.includes, &defines)?;
    let runner = device.map(lab::runner);
    if api.dialect().binds_buffers {
        return shader::draft(request, path, options, runner);
    }
    let mut drafter =
        Drafter { file, path: path.into(), api, options, runner, parsed: Default::default() };
    drafter.parse(&[])?;
    let all =
        drafter.parsed.1.kernels.iter().unique_by(|kernel| &kernel.name).cloned().collect_vec();
    if all.is_empty() {
        let mark = api.dialect().kernel_mark;
        bail!(
            "{} has no {mark} function. If a macro switches one on or makes one, give it with -D, or its header with -I",
            file.display()
        );
    }
    let (name, arguments) = request.kernel.map(split_instance).unzip();
    let is_wanted = |kernel: &&Definition| {
        name.is_none_or(|name| kernel.name == name || kernel.name.rsplit("::").next() == Some(name))
    };
    let is_likely =
        |name: &str| name.to_lowercase().contains("reduc") || named_operator(name).is_some();
    let wanted = all.iter().filter(is_wanted).sorted_by_key(|kernel| !is_likely(&kernel.name));
    let mut first_error = None;
    for kernel in wanted.take(MAX_TRIED) {
        let unknowns = Unknowns { arguments: arguments.clone().flatten(), ..Unknowns::default() };
        match drafter.draft(kernel, unknowns) {
            Ok(mut draft) => {
                let others = all.iter().filter(|other| other.name != kernel.name).collect_vec();
                if name.is_none() && !others.is_empty() {
                    draft.notes.push(format!(
                        "--kernel picks another of its kernels: {}.",
                        listing(&others)
                    ));
                }
                return Ok(draft);
            }
            Err(error) if error.is::<Undrafted>() => _ = first_error.get_or_insert(error),
            Err(error) => return Err(error),
        }
    }
    let kernels = listing(&all.iter().collect_vec());
    Err(match first_error {
        None => anyhow!(
            "{} has no kernel named `{}`; it has {kernels}",
            file.display(),
            name.unwrap_or_default()
        ),
        Some(error) if name.is_none() && all.len() > 1 => {
            anyhow!("{error}\n--kernel picks one of: {kernels}")
        }
        Some(error) => error,
    })
}

impl Drafter<'_> {
    /// Parses the source with these macros beside the user's, unless that was the last thing parsed.
    fn parse(&mut self, defines: &[String]) -> Result<()> {
        let key =
            chain!(["-E".into()], self.options.words()?, defines.iter().cloned()).collect_vec();
        if key != self.parsed.0 {
            let all =
                chain(&self.options.defines, defines).map(|it| it.replace("{wg}", &WG.to_string()));
            let unit = Unit::read(&self.options.source()?, self.api, &all.collect_vec());
            self.parsed =
                (key, unit.with_context(|| format!("cannot read {}", self.file.display()))?);
        }
        Ok(())
    }

    fn build(&mut self, kernel: &Definition, choice: &Choice) -> Result<Build> {
        self.parse(&choice.defines)?;
        let needs = self.parsed.1.needs();
        if let Ok(Runner { device, .. }) = &self.runner
            && let Some(feature) = needs.iter().find(|&&feature| !device.has(feature))
        {
            self.runner = Err(format!("{} lacks {feature}", device.id));
        }
        let defines = choice.defines.iter().map(|define| format!("-D{define}"));
        Ok(Build {
            source: self.file.file_name().unwrap_or_default().to_string_lossy().into(),
            kernel: match kernel.template.is_empty() && choice.arguments.is_empty() {
                true => kernel.name.clone(),
                false => format!("{}<{}>", kernel.name, choice.arguments.join(", ")),
            },
            options: chain(self.options.words()?, defines).collect(),
            needs,
            constants: Vec::new(),
        })
    }

    /// Compiles a kernel, if there is a compiler. The error is its log. Only a device gives facts.
    fn compile(&mut self, skeleton: &spec::Target) -> Result<Result<Option<KernelFacts>, String>> {
        Ok(match &mut self.runner {
            Ok(runner) => {
                let kernel = instance::kernel(skeleton, WG, &runner.device)?;
                runner.inspect(&kernel)?.map(Some)
            }
            Err(_) => {
                let device = Device { api: self.api, ..adapter::host_device() };
                // A kernel that needs a feature has no plan on that device, and so is not compiled.
                let kernel = instance::kernel(skeleton, WG, &device).ok();
                kernel.and_then(|kernel| backend::compile(&kernel)).unwrap_or(Ok(())).map(|()| None)
            }
        })
    }

    /// Tries values for the unknowns, which grow as the compiler names what it lacks.
    fn draft(&mut self, kernel: &Definition, mut unknowns: Unknowns) -> Result<Draft> {
        let allows_zero = self.runner.as_ref().is_ok_and(|it| it.device.kind != DeviceKind::Gpu);
        let (mut tried, mut first_log, mut unfit) = (Vec::new(), None, None);
        while let Some(choice) =
            unknowns.choices(kernel, allows_zero).into_iter().find(|it| !tried.contains(it))
        {
            let build = self.build(kernel, &choice)?;
            let skeleton = build.skeleton(&self.path)?;
            let facts = match self.compile(&skeleton)? {
                Ok(facts) => facts,
                Err(log) => {
                    if !instance::missing_headers(&log)
                        .iter()
                        .any(|name| self.options.find_header(name))
                    {
                        let (unit, names) = (&self.parsed.1, instance::undeclared(&log));
                        if !unknowns.learn_switch(unit, &self.options.source()?, &names) {
                            unknowns.learn(unit, names);
                        }
                        tried.push(choice);
                        first_log.get_or_insert(log);
                    }
                    continue;
                }
            };
            let unit = &self.parsed.1;
            let definition =
                unit.kernels.iter().find(|it| it.name == kernel.name).unwrap_or(kernel);
            let signature = match Signature::of(unit, self.api, definition, &choice.arguments) {
                Err(Unresolved::Unknown(name))
                    if facts.is_none() && unknowns.learn(unit, vec![name.clone()]) =>
                {
                    continue;
                }
                Err(cause) => bail!(Undrafted(format!(
                    "the signature of `{}` cannot be read: {cause}",
                    kernel.name
                ))),
                Ok(signature) => signature,
            };
            let instance = Instance::new(build, skeleton, signature);
            let (runner, facts) = match (&mut self.runner, facts) {
                (Ok(runner), Some(facts)) => (runner, facts),
                (runner, _) => {
                    return conclude::untried(&instance, runner.as_ref().err().map_or("", |it| it));
                }
            };
            // A kernel that builds for floats may only by chance look like something for integers.
            let integers =
                choice.defines.iter().filter(|it| it.ends_with(&format!("={}", TYPES[1])));
            let guesses =
                chain(&choice.guesses, integers.filter(|_| unfit.is_some())).collect_vec();
            match conclude::experiment(runner, &self.path, &instance, facts, &guesses) {
                Err(error) if error.is::<Undrafted>() || error.is::<GaveUp>() => {
                    unfit.get_or_insert((instance, error));
                }
                done => return done,
            }
            tried.push(choice);
        }
        bail!(Undrafted(explain(kernel, &unknowns, first_log, unfit)?))
    }
}

/// Says what is missing for a draft, and what to write.
fn explain(
    kernel: &Definition,
    unknowns: &Unknowns,
    log: Option<String>,
    unfit: Option<(Instance, anyhow::Error)>,
) -> Result<String> {
    let undeclared = log.iter().flat_map(|log| instance::undeclared(log));
    let macros = match chain(&unknowns.type_macros, &unknowns.integer_macros).cloned().collect_vec()
    {
        known if known.is_empty() || unfit.is_none() => chain(known, undeclared).unique().collect(),
        known => known,
    };
    let mut lines = Vec::new();
    match &unfit {
        Some((instance, cause)) => {
            lines.push(format!("no description fits `{}`: {cause}.", instance.build.kernel))
        }
        None => {
            let log = log.as_deref().unwrap_or_default();
            lines.push(format!(
                "`{}` does not build:\n{}",
                kernel.name,
                log.lines().take(LOG_LINES).join("\n")
            ));
            lines.extend(instance::unlinked(log).first().map(|name| {
                format!("`{name}` has no definition. Draft a file that includes this one and defines it.")
            }));
            let headers = instance::missing_headers(log);
            lines.extend(
                headers.first().map(|it| format!("Give the folder of {} with -I.", it.display())),
            );
        }
    }
    if !macros.is_empty() {
        let flags = macros.iter().map(|name| format!("-D {name}=VALUE")).join(" ");
        lines.push(format!(
            "These names have no known value. Give those that your host code defines: {flags}"
        ));
    }
    if !kernel.template.is_empty() && unknowns.arguments.is_none() {
        lines.push(format!(
            "Name an instance, with values in place of the names: --kernel '{}'",
            kernel.title()
        ));
    }
    if let Some((instance, _)) = unfit {
        lines.extend(conclude::start(&instance)?);
    }
    Ok(lines.join("\n").trim_end().into())
}
