//! One build of a kernel: values for its template and for the macros that its source needs.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use anyhow::{Result, anyhow};
use itertools::{Itertools, chain};
use regex::Regex;

use super::description::Description;
use super::file::{TargetFile, list};
use super::parse::{Definition, Unit};
use super::signature::{Kind, Signature};
use super::survey;
use crate::model::device::{Device, Feature};
use crate::model::operator::Operator;
use crate::model::plan::Kernel;
use crate::model::shape::Shape;
use crate::spec::{self, Target};

/// The most choices of values that are tried, since each needs a build.
const MAX_VARIANTS: usize = 6;

const WG: &str = "{wg}";

/// What a type that is left open stands for, in the order of trying.
pub const TYPES: [&str; 2] = ["float", "int"];

/// The values to try for an integer that the build must give. Its name only orders them.
pub fn integers(name: &str, allows_zero: bool) -> Vec<&'static str> {
    let has = |words: &[&str]| words.iter().any(|word| name.to_lowercase().contains(word));
    let values = match () {
        // Zero is safe for a switch, since no loop steps by it.
        _ if has(&["ispow", "is_", "use_", "has_", "enable"]) => return vec!["0", "1"],
        _ if has(&["init", "ident", "neutral", "zero"]) => ["0", "1", WG],
        _ if has(&["vec", "unroll", "per_", "items", "wpt", "elem"]) => ["1", WG, "0"],
        _ if has(&["blocks", "groups", "grid"]) && !has(&["size"]) => ["64", "1", WG],
        _ => [WG, "1", "0"],
    };
    values.into_iter().filter(|value| allows_zero || *value != "0").collect()
}

/// What the source leaves to whoever builds it.
#[derive(Default)]
pub struct Unknowns {
    /// The template's arguments, if the user gave them.
    pub arguments: Option<Vec<String>>,
    pub type_macros: Vec<String>,
    pub integer_macros: Vec<String>,
    /// A macro under which the source defines its own types.
    pub switch: Option<String>,
}

/// Values for them.
#[derive(Clone, PartialEq)]
pub struct Choice {
    pub arguments: Vec<String>,
    pub defines: Vec<String>,
    /// Those which only the host's code knows, as `NAME=VALUE`.
    pub guesses: Vec<String>,
}

fn captured<'a>(pattern: &'a Regex, log: &'a str) -> impl Iterator<Item = &'a str> {
    pattern.captures_iter(log).map(|found| found.extract::<1>().1[0]).unique()
}

/// The headers that a log of Clang, NVRTC or nvcc says are missing.
pub fn missing_headers(log: &str) -> Vec<PathBuf> {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"open source file "(.+?)"|'(.+?)' file not found|error: (\S+): No such file|include file\. for header name: (\S+)"#;
        Regex::new(pattern).expect("a valid pattern")
    });
    captured(&PATTERN, log).map(PathBuf::from).collect()
}

/// The names that such a log says are not declared.
pub fn undeclared(log: &str) -> Vec<String> {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"(?:undeclared identifier|unknown type name|implicit declaration of function) '(\w+)'|identifier "(\w+)" is undefined"#;
        Regex::new(pattern).expect("a valid pattern")
    });
    captured(&PATTERN, log).map(String::from).collect()
}

/// The functions that such a log says are declared and never defined.
pub fn unlinked(log: &str) -> Vec<String> {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"Cannot find symbol (\w+)|Unresolved extern function '(\w+)'")
            .expect("a valid pattern")
    });
    captured(&PATTERN, log).map(String::from).collect()
}

impl Unknowns {
    /// Takes the first `#ifdef` that defines one of these names as a type. Says whether there is one.
    pub fn learn_switch(&mut self, unit: &Unit, source: &str, names: &[String]) -> bool {
        static BRANCH: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = r"(?s)#\s*if(?:def\s+|\s+defined[\s(]+)(\w+)(.*?)#\s*(?:el|endif)";
            Regex::new(pattern).expect("a valid pattern")
        });
        let types = names.iter().filter(|name| unit.types.contains(*name)).collect_vec();
        let defines_one = |body: &str| {
            let mut pairs = body.split_whitespace().tuple_windows();
            pairs.any(|(word, name)| word.ends_with("define") && types.iter().any(|it| *it == name))
        };
        if self.switch.is_some() {
            return false;
        }
        let mut branches = BRANCH.captures_iter(source).map(|found| found.extract().1);
        self.switch = branches.find(|[_, body]| defines_one(body)).map(|[name, _]| name.into());
        self.switch.is_some()
    }

    /// Takes names that are not declared for macros. Says whether any is new.
    pub fn learn(&mut self, unit: &Unit, names: Vec<String>) -> bool {
        let known =
            |name: &String| self.type_macros.contains(name) || self.integer_macros.contains(name);
        let new = names.into_iter().filter(|name| !known(name));
        let (types, others): (Vec<_>, Vec<_>) = new.partition(|name| unit.types.contains(name));
        // A variable of an unknown type is reported too, so types come first.
        if !types.is_empty() {
            self.type_macros.extend(types);
        } else if !others.is_empty() && !others.iter().any(|name| unit.called.contains(name)) {
            self.integer_macros.extend(others);
        } else {
            return false;
        }
        true
    }

    /// The choices to try, the likeliest first. A GPU gets no zero, which might be a loop's step.
    pub fn choices(&self, kernel: &Definition, allows_zero: bool) -> Vec<Choice> {
        let open = kernel
            .template
            .iter()
            .take_while(|it| it.default.is_none() && self.arguments.is_none());
        let open = open.collect_vec();
        let of_template = open.iter().map(|parameter| match parameter.of.as_deref() {
            None => (&parameter.name, vec![TYPES[0]]),
            Some("bool") => (&parameter.name, vec!["false", "true"]),
            Some(_) => (&parameter.name, integers(&parameter.name, allows_zero)),
        });
        let of_macros = chain(
            self.type_macros.iter().map(|name| (name, vec![TYPES[0]])),
            self.integer_macros.iter().map(|name| (name, integers(name, allows_zero))),
        );
        let (names, lists): (Vec<_>, Vec<_>) = chain(of_template, of_macros).unzip();
        // The first values, then each other value in turn.
        let first = lists.iter().map(|list| list[0]).collect_vec();
        let others = (1..3).cartesian_product(0..lists.len()).filter_map(|(rank, at)| {
            let mut values = first.clone();
            values[at] = lists[at].get(rank)?;
            Some(values)
        });
        let with_integers =
            first.iter().map(|&it| if it == TYPES[0] { TYPES[1] } else { it }).collect();
        let all = chain!([first.clone()], others.take(MAX_VARIANTS - 2), [with_integers]).unique();
        let choice = |values: Vec<&str>| {
            let named =
                names.iter().zip(&values).map(|(name, value)| (format!("{name}={value}"), value));
            // One of several macros that all hold the group size may mean something else.
            let several = values.iter().filter(|value| **value == WG).count() > 1;
            let is_guess = |value: &str| value.parse::<u64>().is_ok() || several && value == WG;
            Choice {
                arguments: self
                    .arguments
                    .clone()
                    .unwrap_or(values[..open.len()].iter().map(|it| it.to_string()).collect()),
                defines: chain(self.switch.clone(), named.clone().skip(open.len()).map(|it| it.0))
                    .collect(),
                guesses: named.filter(|it| is_guess(it.1)).map(|it| it.0).collect(),
            }
        };
        all.map(choice).collect()
    }
}

/// The keys of a target file that decide what is compiled.
#[derive(Clone)]
pub struct Build {
    pub source: String,
    pub kernel: String,
    pub options: Vec<String>,
    pub needs: Vec<Feature>,
    pub constants: Vec<String>,
}

impl Build {
    pub fn write(&self, file: &mut TargetFile) -> Result<()> {
        file.set("source", &self.source);
        file.set("kernel", &self.kernel);
        if !self.options.is_empty() {
            let is_plain =
                |word: &str| word.chars().all(|c| c.is_alphanumeric() || "-_=./{}+,:".contains(c));
            let word = |word: &String| {
                if is_plain(word) {
                    Ok(word.clone())
                } else {
                    shlex::try_quote(word).map(String::from)
                }
            };
            let words: Vec<String> = self.options.iter().map(word).try_collect()?;
            file.set("options", words.join(" "));
        }
        if !self.constants.is_empty() {
            file.set("constants", list(&self.constants));
        }
        if !self.needs.is_empty() {
            file.set("needs", list(&self.needs));
        }
        Ok(())
    }

    /// A target at `path` that builds the kernel as the draft will. It is never launched.
    pub fn skeleton(&self, path: &Path) -> Result<Target> {
        let mut file = TargetFile::default();
        self.write(&mut file)?;
        file.set("types", list(["f32"]));
        file.set("ops", list([Operator::default()]));
        file.set("args", list(["in", "out[1]"]));
        file.set("groups", 1);
        file.load(path)
    }
}

/// The kernel that a skeleton compiles for a group size.
pub fn kernel(skeleton: &Target, wg: u64, device: &Device) -> Result<Arc<Kernel>> {
    let reduction = &skeleton.reductions()[0];
    let case = survey::blank(skeleton, device, reduction, Shape::new(1, wg), 0);
    let plan = skeleton.lower(&case, device).map_err(|outcome| anyhow!("{}", outcome.detail()))?;
    Ok(plan.launches()[0].kernel.clone())
}

pub struct Instance {
    pub build: Build,
    pub skeleton: Target,
    pub signature: Signature,
    /// The numbers above 1 that its macros are given.
    pub constants: Vec<u64>,
}

impl Instance {
    pub fn new(build: Build, skeleton: Target, signature: Signature) -> Self {
        let values =
            build.options.iter().filter_map(|word| word.strip_prefix("-D")?.split_once('='));
        let numbers = values.filter_map(|(_, value)| value.parse().ok());
        let constants = numbers.filter(|number| (2..=1024).contains(number)).unique().collect();
        Self { build, skeleton, signature, constants }
    }

    pub fn kernel(&self, wg: u64, device: &Device) -> Result<Arc<Kernel>> {
        kernel(&self.skeleton, wg, device)
    }

    pub fn builds_with_wg(&self) -> bool {
        self.skeleton.builds_with(spec::Var::WG)
    }

    /// Whether the input's pointer is declared with the type that a description gives it.
    pub fn declares(&self, description: &Description) -> bool {
        let kind = &self.signature.parameters[description.input()].kind;
        matches!(kind, Kind::Global { of, .. } | Kind::Measured(of) if *of == Some(description.element()))
    }
}
