//! Writes a description as a target file, with comments on what is known and what is a guess.

use std::fmt::Display;

use anyhow::Result;
use itertools::{Itertools, chain};

use super::description::{Description, Initial, Role};
use super::instance::Build;
use super::survey::{ALIGNED, Survey};
use crate::model::operator::{Gives, Operator};
use crate::model::shape::Form;

/// The most characters of a comment on a line of its own.
const WIDTH: usize = 100;

/// Experiments cannot tell a faulty sum from a correct kernel that is a sum only of short lines.
pub fn heading(device: &str) -> String {
    format!(
        "Drafted by experiments on {device}. They show what the code does with a few small inputs, \
         not what it is meant to do, so the operator is a guess."
    )
}

pub fn quote(text: &str) -> String {
    toml::Value::from(text).to_string()
}

#[derive(Default)]
pub struct Toml {
    pub text: String,
}

impl Toml {
    pub fn key(&mut self, key: &str, value: impl Display) {
        self.text += &format!("{key:7} = {value}\n");
    }

    pub fn list(&mut self, key: &str, items: impl IntoIterator<Item = impl ToString>) {
        self.key(
            key,
            format!("[{}]", items.into_iter().map(|it| quote(&it.to_string())).join(", ")),
        );
    }

    /// Whatever the text holds, it stays a comment.
    pub fn comment(&mut self, text: &str) {
        let mut line = String::from("#");
        for word in
            text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|it| !it.is_empty())
        {
            if line.len() > 1 && line.len() + word.len() >= WIDTH {
                self.text += &(std::mem::replace(&mut line, "#".into()) + "\n");
            }
            line += &format!(" {word}");
        }
        self.text += &(line + "\n");
    }

    /// The operator, with the key that makes every finding say that it was guessed.
    pub fn guessed_operator(&mut self, op: Operator) {
        self.list("ops", [op]);
        self.key("guessed", "true # delete this once you have checked `ops` and the rest");
    }

    /// A line that the user may take out of its comment.
    fn offer(&mut self, reason: &str, line: &str) {
        self.text.push('\n');
        self.comment(reason);
        self.text += &format!("# {line}\n");
    }
}

fn write_args(toml: &mut Toml, description: &Description) {
    let entries =
        (0..description.args.len()).map(|at| quote(&description.entry(at)) + ",").collect_vec();
    let width = entries.iter().map(String::len).max().unwrap_or(0).min(40);
    toml.key("args", "[");
    for (entry, arg) in entries.iter().zip(&description.args) {
        let remark = match (arg.guess, &arg.role, arg.initial) {
            (Some(reason), ..) => format!(": a guess; {reason}"),
            (_, Role::Out | Role::Index | Role::Scratch, Initial::Zero | Initial::Identity) => {
                ": the kernel fails unless the host sets this first".into()
            }
            _ => String::new(),
        };
        let name = arg.name.replace(|c: char| !c.is_alphanumeric(), "_");
        toml.text += &format!("    {entry:width$} # {name}{remark}\n");
    }
    toml.text += "]\n";
}

/// The keys of a description, after a comment that says how far they can be trusted.
pub fn describe(heading: &str, build: &Build, description: &Description) -> Result<Toml> {
    let mut toml = Toml::default();
    toml.comment(heading);
    description.doubts.iter().for_each(|doubt| toml.comment(&format!("Check: {doubt}.")));
    build.write(&mut toml)?;
    if description.form != Form::Whole {
        toml.key("shape", quote(&description.form.to_string()));
    }
    if !matches!(description.gives, Gives::Total | Gives::Each) {
        toml.key("gives", quote(&description.gives.to_string()));
    }
    let (element, acc, result) = (description.element(), description.acc(), description.result());
    toml.list("types", [element]);
    if acc != result {
        toml.key(
            "acc",
            format!("\"{acc}\" # a guess: the type that the kernel should accumulate in"),
        );
        toml.key("result", quote(&result.to_string()));
    } else if acc != element {
        toml.key("acc", quote(&acc.to_string()));
    }
    toml.guessed_operator(description.op);
    if !description.steps.is_empty() {
        let steps = description.steps.iter().join(", ");
        toml.key(
            "params",
            format!("{{ steps = [{steps}] }} # the kernel takes any number of groups"),
        );
    }
    write_args(&mut toml, description);
    toml.key("groups", quote(&description.groups));
    description.grid.iter().for_each(|sides| toml.list("grid", sides));
    if let Some(shared) = &description.shared {
        toml.key("shared", quote(shared) + " # enough; your host code may give less");
    }
    if description.unaligned {
        toml.key("align", quote("element"));
    }
    Ok(toml)
}

/// Adds the conditions that the description needs, and offers those that the survey found.
pub fn conditions(toml: &mut Toml, description: &Description, survey: &Survey) {
    let op = description.op;
    let needs_size = description.form != Form::Segments && !description.groups.contains("size");
    let needed = chain!(
        needs_size.then(|| "size > 0".into()),
        description.require.iter().cloned(),
        survey.only_wg.map(|wg| format!("wg == {wg}")),
    );
    let needed: Vec<String> = needed.collect();
    if let Some(wg) = survey.only_wg {
        toml.comment(&format!(
            "The kernel is written for groups of {wg}: it fails at every other size that was tried."
        ));
    }
    if !needed.is_empty() {
        let remark = if needs_size { " # an empty line was not tried" } else { "" };
        toml.key("require", quote(&needed.join(" and ")) + remark);
    }
    if let Some(rule) = &survey.rule {
        let place = if needed.is_empty() { "uncomment it" } else { "use it instead" };
        let rule = if rule.contains(" or ") && !needed.is_empty() {
            format!("({rule})")
        } else {
            rule.clone()
        };
        toml.offer(
            &format!(
                "Outside this condition it FAILS as a {op}. If your host code keeps to it, {place}."
            ),
            &format!("require = {}", quote(&chain(needed, [rule]).join(" and "))),
        );
    }
    for &key in &survey.domains {
        let place = if key == ALIGNED { ", in place of the one above" } else { "" };
        let reason = format!(
            "It FAILS as a {op} on the inputs that this leaves out. If yours never has them, use it{place}."
        );
        toml.offer(&reason, key);
    }
}
