//! Writes a description as a target file, with comments on what is known and what is a guess.

use anyhow::Result;
use itertools::{Itertools, chain};
use toml_edit::{InlineTable, Value};

use super::description::{Arg, Description, Initial, Role};
use super::file::{TargetFile, list, remarked, remarked_list};
use super::instance::Build;
use super::survey::{Restriction, Survey};
use crate::model::operator::Gives;

fn remark(arg: &Arg) -> String {
    let name = arg.name.replace(|c: char| !c.is_alphanumeric(), "_");
    match (arg.guess, &arg.role, arg.initial) {
        (Some(reason), ..) => format!("{name}: a guess; {reason}"),
        (_, Role::Out | Role::Index | Role::Scratch, Initial::Zero | Initial::Identity) => {
            format!("{name}: the kernel fails unless the host sets this first")
        }
        _ => name,
    }
}

/// Adds the keys of a description to a file that has only its heading.
pub fn describe(
    mut file: TargetFile,
    build: &Build,
    description: &Description,
) -> Result<TargetFile> {
    description.doubts.iter().for_each(|doubt| file.comment(&format!("Check: {doubt}.")));
    build.write(&mut file)?;
    if description.form.has_lines() {
        file.set("shape", description.form.to_string());
    }
    if !matches!(description.gives, Gives::Total | Gives::Each) {
        file.set("gives", description.gives.to_string());
    }
    let (element, acc, result) = (description.element(), description.acc(), description.result());
    file.set("types", list([element]));
    if acc != result {
        let guess = "a guess: the type that the kernel should accumulate in";
        file.set("acc", remarked(acc.to_string(), guess));
        file.set("result", result.to_string());
    } else if acc != element {
        file.set("acc", acc.to_string());
    }
    file.guess_operator(description.op);
    if !description.steps.is_empty() {
        let params =
            InlineTable::from_iter([("steps", Value::from_iter(description.steps.to_vec()))]);
        file.set("params", remarked(params, "the kernel takes any number of groups"));
    }
    let args = description.args.iter().enumerate();
    file.set(
        "args",
        remarked_list(args.map(|(at, arg)| (description.entry(at), remark(arg))).collect()),
    );
    file.set("groups", &description.groups);
    description.grid.iter().for_each(|sides| file.set("grid", list(sides)));
    if let Some(shared) = &description.shared {
        file.set("shared", remarked(shared, "enough; your host code may give less"));
    }
    if description.unaligned {
        file.set("align", "element");
    }
    Ok(file)
}

/// Adds the conditions that the description needs, and offers those that the survey found.
pub fn conditions(mut file: TargetFile, description: &Description, survey: &Survey) -> TargetFile {
    let op = description.op;
    let needs_size = !description.form.is_ragged() && !description.groups.contains("size");
    let needed: Vec<String> = chain!(
        needs_size.then(|| "size > 0".into()),
        description.require.iter().cloned(),
        survey.only_wg.map(|wg| format!("wg == {wg}")),
    )
    .collect();
    if let Some(wg) = survey.only_wg {
        file.comment(&format!(
            "The kernel is written for groups of {wg}: it fails at every other size that was tried."
        ));
    }
    match needed.join(" and ") {
        require if needs_size => {
            file.set("require", remarked(require, "an empty line was not tried"))
        }
        require if !needed.is_empty() => file.set("require", require),
        _ => {}
    }
    if let Some(rule) = &survey.rule {
        let place = if needed.is_empty() { "uncomment it" } else { "use it instead" };
        let needs_brackets = rule.contains(" or ") && !needed.is_empty();
        let rule = if needs_brackets { format!("({rule})") } else { rule.clone() };
        let reason = format!(
            "Outside this condition it FAILS as a {op}. If your host code keeps to it, {place}."
        );
        file.offer(&reason, "require", chain(needed, [rule]).join(" and "));
    }
    for &restriction in &survey.restrictions {
        let replaces = restriction == Restriction::Aligned;
        let place = if replaces { ", in place of the one above" } else { "" };
        let reason = format!(
            "It FAILS as a {op} on the inputs that this leaves out. If yours never has them, use it{place}."
        );
        let (key, value) = restriction.key();
        file.offer(&reason, key, value);
    }
    file
}
