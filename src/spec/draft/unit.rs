//! Reads a source file just far enough to find its functions, macros and types.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::tokens::{self, is_name, regex};
use crate::model::api::Api;
use crate::model::element::Element;
use crate::spec::expr::number;

/// How many macros or type names may lead to one another.
const MAX_EXPANSIONS: usize = 8;

/// Words of a declaration that say nothing of its type, without leading or trailing underscores.
const QUALIFIERS: &str = "const volatile restrict global local constant private shared extern \
    static constexpr read_only write_only grid_constant struct std cuda register";

/// A function, or a macro with parameters. All text is tokens with a space between them.
#[derive(Clone, Debug, Default)]
pub struct Definition {
    pub name: String,
    /// What stands before the name: `template`, qualifiers and attributes.
    pub head: String,
    pub parameters: Vec<String>,
    pub body: String,
}

#[derive(Debug, Default)]
pub struct Unit {
    pub functions: Vec<Definition>,
    pub kernels: Vec<Definition>,
    /// What each macro, type alias and global constant stands for.
    pub names: BTreeMap<String, String>,
    /// Macros that the source defines only if the build does not.
    pub defaults: BTreeSet<String>,
    /// The tokens outside directives.
    pub code: String,
}

/// A conditional directive that is still open.
struct Branch {
    active: bool,
    taken: bool,
    condition: String,
}

impl Unit {
    pub fn read(source: &str) -> Self {
        let mut unit = Self::default();
        unit.preprocess(source);
        let code = unit.code.clone();
        let outside = unit.find_functions(&code);
        let aliases = regex!(r"typedef ([\w :]+) (\w+) ;").captures_iter(&code);
        unit.names.extend(aliases.map(|found| (found[2].into(), found[1].into())));
        let constants =
            regex!(r"(?:using|const|constexpr|constant|__constant) (?:\w+ )*(\w+) = ([^;]+) ;");
        let constants = constants.captures_iter(&outside);
        unit.names.extend(constants.map(|found| (found[1].into(), found[2].into())));
        let marks = regex!(r"\b(__kernel|kernel|__global__)\b");
        let is_kernel = |function: &&Definition| marks.is_match(&unit.expand(&function.head));
        let kernels = unit.functions.iter().filter(is_kernel).unique_by(|kernel| &kernel.name);
        unit.kernels = kernels.cloned().collect();
        unit
    }

    fn preprocess(&mut self, source: &str) {
        let mut open: Vec<Branch> = Vec::new();
        for line in tokens::without_comments(source).lines() {
            let active = open.iter().all(|branch| branch.active);
            let Some(found) = regex!(r"^\s*#\s*(\w*)\s*(.*)").captures(line) else {
                if active && !line.trim().is_empty() {
                    self.code += &(tokens::spaced(line) + " ");
                }
                continue;
            };
            let (word, rest) = (&found[1], &found[2]);
            match (word, open.last_mut()) {
                ("if" | "ifdef" | "ifndef", _) => {
                    let not = if word == "ifndef" { "!" } else { "" };
                    let condition =
                        format!("{not}{}{rest}", if word == "if" { "" } else { "defined " });
                    let holds = self.holds(&condition);
                    open.push(Branch { active: holds, taken: holds, condition });
                }
                ("elif" | "else", Some(branch)) => {
                    branch.active = !branch.taken && (word == "else" || self.holds(rest));
                    branch.taken |= branch.active;
                }
                ("endif", _) => _ = open.pop(),
                ("define", branch) if active => {
                    self.define(rest, branch.map_or("", |b| &b.condition))
                }
                _ => {}
            }
        }
    }

    /// Decides a condition on one name; any other is taken to hold.
    fn holds(&self, condition: &str) -> bool {
        let simple = regex!(r"^\s*(!?)\s*(defined\b)?[\s(]*(\w+)[\s)]*$").captures(condition);
        simple.is_none_or(|found| {
            let is_set = match (found.get(2), self.names.get(&found[3])) {
                (Some(_), value) => value.is_some() || found[3].starts_with("__CUDA"),
                (None, Some(value)) => value != "0",
                (None, None) => found[3].parse::<u64>().is_ok_and(|number| number != 0),
            };
            is_set == found[1].is_empty()
        })
    }

    fn define(&mut self, text: &str, condition: &str) {
        let Some(found) = regex!(r"^(\w+)(?:\(([^)]*)\))?(.*)").captures(text) else { return };
        let (name, body) = (found[1].to_owned(), tokens::spaced(&found[3]));
        if let Some(parameters) = found.get(2) {
            let parameters = parameters.as_str().split(',').map(tokens::spaced).collect();
            self.functions.push(Definition { name, head: String::new(), parameters, body });
            return;
        }
        if condition.starts_with('!') && tokens::mentions(&tokens::spaced(condition), &name) {
            self.defaults.insert(name.clone());
        }
        self.names.insert(name, body);
    }

    /// Collects function definitions, and returns the code outside them.
    fn find_functions(&mut self, code: &str) -> String {
        let words = tokens::split(code);
        let (mut outside, mut start, mut at) = (Vec::<&str>::new(), 0, 0);
        // The namespace that each open brace starts, if it starts one.
        let mut scopes: Vec<Option<&str>> = Vec::new();
        while let Some(&word) = words.get(at) {
            if word == "(" {
                let close = tokens::closing(&words, at);
                if at > start && is_name(words[at - 1]) && words.get(close + 1) == Some(&"{") {
                    let end = tokens::closing(&words, close + 1);
                    self.functions.push(Definition {
                        name: scopes.iter().flatten().chain([&words[at - 1]]).join("::"),
                        head: words[start..at - 1].join(" "),
                        parameters: tokens::by_comma(&words[at + 1..close]),
                        body: words[close + 2..end].join(" "),
                    });
                    (start, at) = (end + 1, end + 1);
                } else {
                    at = close + 1;
                }
                continue;
            }
            match (word, &words[start..at]) {
                ("{", ["namespace", name]) => scopes.push(Some(name)),
                ("{", _) => scopes.push(None),
                ("}", _) => _ = scopes.pop(),
                _ => {}
            }
            at += 1;
            if [";", "{", "}"].contains(&word) {
                outside.extend(&words[start..at]);
                start = at;
            }
        }
        outside.into_iter().join(" ")
    }

    /// The token that follows each place where `name` comes after a type.
    pub fn declarations(&self, name: &str) -> impl Iterator<Item = &str> {
        self.code.split(' ').tuple_windows().filter_map(move |(before, word, after)| {
            (word == name && is_name(before) && before != "return").then_some(after)
        })
    }

    /// Text with its macros and aliases replaced.
    pub fn expand(&self, text: &str) -> String {
        let mut text = text.to_owned();
        // Macros that double at each step must not fill the memory.
        for _ in 0..MAX_EXPANSIONS {
            let words =
                text.split(' ').map(|word| self.names.get(word).map_or(word, String::as_str));
            text = words.flat_map(str::split_whitespace).take(1000).join(" ");
        }
        text
    }

    /// The value of a constant expression.
    pub fn constant(&self, text: &str) -> Option<u64> {
        let text = self.expand(text);
        number(&regex!(r"\b(\d+)[uUlL]+\b").replace_all(&text, "$1")).ok()
    }

    /// The words of a type that name it, with macros and aliases replaced.
    pub fn type_name(&self, declared: &str) -> String {
        let is_qualifier = |word: &str| QUALIFIERS.split(' ').any(|q| q == word.trim_matches('_'));
        self.expand(declared)
            .split(' ')
            .filter(|word| is_name(word) && !is_qualifier(word))
            .join(" ")
    }
}

/// The type that C words such as `unsigned long long int` name.
pub fn element(type_name: &str, api: Api) -> Option<Element> {
    let name = match type_name.trim_start_matches("atomic_").trim_start_matches("signed ") {
        "nv_bfloat16" => "bf16",
        "ptrdiff_t" => "i64",
        name if name.ends_with("long int") || name.ends_with("short int") => {
            &name[..name.len() - 4]
        }
        // In OpenCL C these are vectors of 8 or 16 components.
        "int8" | "int16" | "uint8" | "uint16" | "float16" if api == Api::OpenCl => return None,
        name => name,
    };
    Element::of_c_name(name, api)
}
