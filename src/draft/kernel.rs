//! Drafts the target file of an OpenCL or CUDA kernel.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use itertools::{Itertools, chain};

use super::description::{Description, Role};
use super::file::TargetFile;
use super::instance::{self, Build, Choice, Instance, TYPES, Unknowns};
use super::lab::{self, Lab};
use super::options::Options;
use super::outcome::{Draft, GaveUp, Trust, Undrafted};
use super::parse::{Definition, Unit};
use super::search::{Found, search};
use super::signature::{Kind, Signature, Unresolved};
use super::survey::{self, Survey};
use super::{extremes, line, text};
use crate::backend::{self, KernelFacts, adapter};
use crate::model::api::Api;
use crate::model::device::{Device, DeviceKind};
use crate::model::operator::Operator;
use crate::model::shape::Dim;
use crate::spec;
use crate::worker::Runner;

/// Without `--kernel`, this many of a file's kernels are tried before the user must choose.
const MAX_TRIED: usize = 4;
const MAX_LISTED: usize = 40;
const LOG_LINES: usize = 20;

/// The group size of the first build.
const WG: u64 = 256;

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

/// The operator that a name speaks of. It orders the kernels of a file, and is no evidence.
fn named_operator(name: &str) -> Option<Operator> {
    let words = name.split(|c: char| !c.is_alphabetic()).collect_vec();
    chain(words.windows(2).map(|pair| pair.concat()), words.iter().map(|it| it.to_string()))
        .find_map(|word| word.parse().ok())
}

pub fn draft(request: &Request, path: &Path, device: Result<Device, String>) -> Result<Draft> {
    let (file, api) = (request.file, Api::of_sources(&[request.file]));
    let defines = request.defines.iter().map(|it| it.replace("{T}", TYPES[0])).collect_vec();
    // This reports a file that cannot be read under the name that the user gave it.
    spec::joined_source(file, &[])?;
    let options = Options::new(file, request.includes, &defines)?;
    let runner = device.map(lab::runner);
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
            let Some(facts) = facts else { return self.untried(&instance) };
            // A kernel that builds for floats may only by chance look like something for integers.
            let integers =
                choice.defines.iter().filter(|it| it.ends_with(&format!("={}", TYPES[1])));
            let guesses =
                chain(&choice.guesses, integers.filter(|_| unfit.is_some())).collect_vec();
            match self.experiment(&instance, facts, &guesses) {
                Err(error) if error.is::<Undrafted>() || error.is::<GaveUp>() => {
                    unfit.get_or_insert((instance, error));
                }
                done => return done,
            }
            tried.push(choice);
        }
        bail!(Undrafted(explain(kernel, &unknowns, first_log, unfit)?))
    }

    fn experiment(
        &mut self,
        instance: &Instance,
        facts: KernelFacts,
        guesses: &[&String],
    ) -> Result<Draft> {
        let runner = self.runner.as_mut().map_err(|cause| anyhow!("{cause}"))?;
        let required = facts.required_block.filter(|_| !instance.builds_with_wg());
        let Found { mut description, wg, witness } =
            search(&mut Lab::new(runner, instance, facts))?;
        description.require.extend(required.map(|_| format!("wg == {wg}")));
        if !guesses.is_empty() {
            description
                .doubts
                .push(format!("the value of {} is a guess", guesses.iter().join(" and of ")));
        }
        // The survey has workers of its own, so this one gives its memory back.
        runner.renew();
        let device = &runner.device;
        let file = text::describe(TargetFile::tried_on(&device.id), &instance.build, &description)?;
        let bare = text::conditions(file.clone(), &description, &Survey::default());
        let target = bare.load(&self.path).map_err(|error| {
            Undrafted(format!("a target file cannot say what it does: {error}"))
        })?;
        let (mut runner, target) = survey::runner(target, device);
        let reduction = &target.reductions()[0];
        let mut like = survey::blank(&target, reduction, witness.shape, 0);
        like.variant.specialise = !device.specialises;
        let last = witness.shape.line_length() - 1 - u64::from(description.ends_in_zero);
        let survey = extremes::try_on(&mut runner, reduction, &like, last)
            .and_then(|()| survey::survey(&mut runner, &target, wg))
            .map_err(|error| match error.is::<Undrafted>() {
                true => error,
                false => {
                    error.context(format!("this draft could not be tried:\n{}\n", bare.text()))
                }
            })?;
        if !survey.reduced && !description.ends_in_zero && !description.fails_with_both {
            let example = survey.example.as_deref().unwrap_or("no case could run");
            bail!(Undrafted(format!(
                "it looks like a {}, but no line of several elements passes as one ({example})",
                description.op
            )));
        }
        let clean = survey.failed == 0 && survey.restrictions.is_empty();
        Ok(Draft {
            text: text::conditions(file, &description, &survey).text(),
            notes: notes(&instance.build, &description, &survey, device),
            trust: if clean && !description.is_partial || description.doubts.is_empty() {
                Trust::Fits
            } else {
                Trust::Doubtful
            },
        })
    }

    fn untried(&self, instance: &Instance) -> Result<Draft> {
        let cause = self.runner.as_ref().err().map_or("", String::as_str);
        let Some(description) = guess(instance) else {
            bail!(Undrafted(format!(
                "`{}` has no pointer that could be its input",
                instance.build.kernel
            )));
        };
        let heading = format!(
            "UNTRIED, since {}. Only the types are known: `ops`, `args` and `groups` are guesses. \
             Where there is a device, `foldfuzz init --force` finds them by experiment.",
            cause.lines().next().unwrap_or_default()
        );
        Ok(Draft {
            text: text::describe(
                TargetFile::with_heading(&heading),
                &instance.build,
                &description,
            )?
            .text(),
            notes: vec![format!("It is untried, and all but its types are guesses: {cause}")],
            trust: Trust::Untried(cause.into()),
        })
    }
}

/// The commonest way to call a kernel that has this signature.
fn guess(instance: &Instance) -> Option<Description> {
    let mut description = line::readings(&instance.signature).into_iter().next()?;
    let is_output = |&at: &usize| {
        matches!(instance.signature.parameters[at].kind, Kind::Global { constant: false, .. })
    };
    let out = description.all(&Role::Ones).into_iter().find(is_output);
    description = description.with_terms(description.counts().get(1..).unwrap_or_default(), "1");
    description.results = out.unwrap_or(description.results);
    out.into_iter().for_each(|at| description.args[at].role = Role::Out);
    description
        .all(&Role::Ones)
        .into_iter()
        .for_each(|at| description.args[at].count = "size".into());
    let named = named_operator(&instance.build.kernel)
        .filter(|op| !op.is_fused() && !op.is_arg() && op.operands() == 1);
    description.op = named.unwrap_or_default();
    (description.cells, description.groups) = ("groups".into(), "cdiv(size, wg)".into());
    description.shared = instance.signature.shares.then(|| "2 * wg".into());
    Some(description)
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
    if let Some((instance, description)) =
        unfit.and_then(|(it, _)| guess(&it).map(|guess| (it, guess)))
    {
        lines.push(
            "That is no finding. Write the target file by hand, with a `reference` in place of `ops` if \
             the kernel has an operator of its own. This is a start:\n"
                .into(),
        );
        let file = TargetFile::with_heading("`ops`, `args` and `groups` are guesses.");
        lines.push(text::describe(file, &instance.build, &description)?.text());
    }
    Ok(lines.join("\n").trim_end().into())
}

/// What the user is told of a draft.
fn notes(
    build: &Build,
    description: &Description,
    survey: &Survey,
    device: &Device,
) -> Vec<String> {
    let lines = match description.form {
        form if form.has(Dim::Inner) => "each line along an axis".into(),
        form if form.has_lines() => format!("each {}", form.line_noun()),
        _ => "one array".into(),
    };
    let scan = if description.gives.first_includes().is_some() { " scan" } else { "" };
    let (kernel, op, element, id) =
        (&build.kernel, description.op, description.element(), &device.id);
    let Survey { passed, failed, .. } = survey;
    let verdict = match (&survey.example, &survey.rule) {
        (Some(example), _) if description.ends_in_zero => {
            format!(
                "On {id} it is right only if a line's last element is zero, and FAILS otherwise ({example})."
            )
        }
        (None, _) => format!("It passes on {id} at {passed} small shapes."),
        (Some(example), Some(rule)) => format!(
            "On {id} it passes when `{rule}`, and FAILS outside that ({example}). The draft offers this as a commented `require`."
        ),
        (Some(example), None) => {
            format!("On {id} it passes at {passed} small shapes and FAILS at {failed} ({example}).")
        }
    };
    let keys = survey.restrictions.iter().map(|restriction| restriction.key());
    let restrictions = keys.map(|(key, value)| {
        format!("It FAILS on the inputs that `{key} = {value}` would leave out.")
    });
    let doubts = description.doubts.iter().map(|doubt| format!("Check: {doubt}."));
    chain!(
        [
            format!(
                "`{kernel}` looks like the {op}{scan} of {lines} of {element}; that is a guess from small inputs."
            ),
            verdict
        ],
        restrictions,
        doubts
    )
    .collect()
}
