//! Makes a draft of one build of a kernel, whatever its language.

use std::path::Path;

use anyhow::{Result, bail};
use itertools::{Itertools, chain};

use super::description::{Description, Role};
use super::file::TargetFile;
use super::instance::{Build, Instance};
use super::lab::Lab;
use super::outcome::{Draft, Trust, Undrafted};
use super::search::{Found, search};
use super::signature::Kind;
use super::survey::{self, Survey};
use super::{extremes, line, text};
use crate::backend::KernelFacts;
use crate::model::device::Device;
use crate::model::operator::Operator;
use crate::model::shape::Dim;
use crate::worker::Runner;

/// The operator that a name speaks of. It orders the kernels of a file, and is no evidence.
pub fn named_operator(name: &str) -> Option<Operator> {
    let words = name.split(|c: char| !c.is_alphabetic()).collect_vec();
    chain(words.windows(2).map(|pair| pair.concat()), words.iter().map(|it| it.to_string()))
        .find_map(|word| word.parse().ok())
}

/// Finds by experiment what the kernel does. `guesses` are the values that only its host knows.
pub fn experiment(
    runner: &mut Runner,
    path: &Path,
    instance: &Instance,
    facts: KernelFacts,
    guesses: &[&String],
) -> Result<Draft> {
    let required = facts.required_block.filter(|_| !instance.builds_with_wg());
    let Found { mut description, wg, witness } = search(&mut Lab::new(runner, instance, facts))?;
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
    let target = bare
        .load(path)
        .map_err(|error| Undrafted(format!("a target file cannot say what it does: {error}")))?;
    let (mut runner, target) = survey::runner(target, device);
    let reduction = &target.reductions()[0];
    let mut like = survey::blank(&target, device, reduction, witness.shape, 0);
    like.variant.specialise = !device.specialises;
    let last = witness.shape.line_length() - 1 - u64::from(description.ends_in_zero);
    let has_guesses = description.args.iter().any(|arg| arg.guess.is_some());
    let survey = extremes::try_on(&mut runner, reduction, &like, last)
        .and_then(|()| survey::survey(&mut runner, &target, wg, has_guesses))
        .map_err(|error| match error.is::<Undrafted>() {
            true => error,
            false => error.context(format!("this draft could not be tried:\n{}\n", bare.text())),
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

/// The draft for a machine with no device, and the `cause` of that.
pub fn untried(instance: &Instance, cause: &str) -> Result<Draft> {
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
        text: text::describe(TargetFile::with_heading(&heading), &instance.build, &description)?
            .text(),
        notes: vec![format!("It is untried, and all but its types are guesses: {cause}")],
        trust: Trust::Untried(cause.into()),
    })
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

/// What a user can write by hand, where no description fits.
pub fn start(instance: &Instance) -> Result<Vec<String>> {
    let Some(description) = guess(instance) else { return Ok(Vec::new()) };
    let advice = "That is no finding. Write the target file by hand, with a `reference` in place of `ops` if \
        the kernel has an operator of its own. This is a start:\n";
    let file = TargetFile::with_heading("`ops`, `args` and `groups` are guesses.");
    Ok(vec![advice.into(), text::describe(file, &instance.build, &description)?.text()])
}
