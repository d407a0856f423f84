//! Follows a kernel's input through its code, to see what it writes and which operator it applies.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::tokens::{self, is_name, mentions, mentions_any, regex};
use super::unit::{Definition, Unit};
use crate::model::operator::Operator;

/// Real chains of assignments and calls are shorter than this.
const MAX_CHAIN: usize = 8;

/// The most bytes of a kernel's code, with all that it calls, that are looked at.
const MAX_CODE: usize = 64 << 10;

/// The pattern of a variable with its subscript or component.
const OPERAND: &str = r"(\w+(?: \[ [^\]]* \])?(?: \. \w+)?)";

/// A kernel's code together with that of everything it uses.
pub struct Flow<'a> {
    /// Tokens, with `$LANE`, `$GROUP`, `$WG`, `$GRID` and `$ITEM` for the built-in positions.
    pub text: String,
    called: Vec<&'a Definition>,
    /// Each assignment's variable, and the expression that it is given.
    assignments: Vec<(String, String)>,
}

impl<'a> Flow<'a> {
    pub fn of(unit: &'a Unit, kernel: &Definition) -> Self {
        let (mut text, mut called) = (kernel.body.clone(), Vec::new());
        let mut seen =
            unit.kernels.iter().map(|kernel| kernel.name.clone()).collect::<BTreeSet<_>>();
        for _ in 0..MAX_CHAIN {
            let pairs = text.split(' ').tuple_windows();
            let calls =
                pairs.filter(|(word, next)| ["(", "<"].contains(next) && !seen.contains(*word));
            let fresh: BTreeSet<String> = calls.map(|call| call.0.into()).collect();
            let is_used =
                |f: &&Definition| f.name.rsplit("::").take(1).any(|name| fresh.contains(name));
            for function in unit.functions.iter().filter(is_used) {
                text += &format!(" ; {}", function.body);
                called.push(function);
            }
            seen.extend(fresh);
        }
        let cut = (0..=MAX_CODE.min(text.len())).rfind(|&at| text.is_char_boundary(at));
        text.truncate(cut.unwrap_or(0));
        // `(a) > (b)` in a macro is `a > b`.
        let text = regex!(r"(^|[^\w>] |return )\( (\w+) \)").replace_all(&text, "$1$2");
        let text = with_places(&inline_places(&with_places(&text)));
        let assignment = regex!(r"(\w+)(?: \[ [^;=]*? \])?(?: \. \w+)? [-+*&|^]?= ");
        let assignments = assignment.captures_iter(&text).map(|found| {
            let rest = &text[found.get(0).map_or(0, |whole| whole.end())..];
            (found[1].to_owned(), tokens::expression(rest))
        });
        Self { assignments: assignments.collect(), text, called }
    }

    pub fn mentions(&self, word: &str) -> bool {
        mentions(&self.text, word)
    }

    /// What a variable is given, if that happens only once.
    pub fn only_value(&self, name: &str) -> Option<&str> {
        let changes = ["++", "--", "/=", ">>=", "<<="];
        let mut pairs = self.text.split(' ').tuple_windows();
        let steps = pairs.any(|(a, b)| {
            a == name && changes.contains(&b) || b == name && changes[..2].contains(&a)
        });
        let values = self.assignments.iter().filter(|assignment| assignment.0 == name && !steps);
        values.exactly_one().ok().map(|assignment| assignment.1.as_str())
    }

    /// The names that `seeds` reach through assignments and calls, where `carries` says whether a
    /// variable takes from an expression what a name in it holds.
    fn spread(
        &self,
        seeds: &[&str],
        carries: impl Fn(&str, &str, &str) -> bool,
    ) -> BTreeSet<String> {
        let mut edges = self.assignments.clone();
        for (name, arguments) in tokens::calls(&self.text) {
            for function in self.called.iter().filter(|function| function.name == name) {
                let parameters = function.parameters.iter().map(|p| tokens::declared(p).0);
                edges.extend(parameters.zip(arguments.iter().cloned()));
            }
        }
        let mut names: BTreeSet<String> = seeds.iter().map(|&seed| seed.into()).collect();
        for _ in 0..MAX_CHAIN {
            for (to, from) in &edges {
                if from.split(' ').any(|word| names.contains(word) && carries(to, from, word)) {
                    names.insert(to.clone());
                }
            }
        }
        names
    }

    /// The variables whose values come from these.
    pub fn fed_by(&self, seeds: &[&str]) -> BTreeSet<String> {
        // A subscript, or the condition of `?:`, chooses a value without being part of it.
        self.spread(seeds, |_, from, name| {
            let values = regex!(r"\[[^\]]*\]").replace_all(from, "");
            mentions(values.split_once('?').map_or(&values, |parts| parts.1), name)
        })
    }

    /// The variables and parameters that are declared as pointers.
    fn pointers(&self) -> BTreeSet<String> {
        let declarations = regex!(r"\w (?:\* |auto )(?:\w+ )*?(\w+) =").captures_iter(&self.text);
        let parameters = self.called.iter().flat_map(|function| &function.parameters);
        let parameters = parameters.map(|parameter| tokens::declared(parameter));
        let parameters = parameters.filter(|(_, kind)| kind.is_empty() || kind.contains('*'));
        declarations.map(|found| found[1].into()).chain(parameters.map(|found| found.0)).collect()
    }

    /// How the code uses a pointer, under any of its names.
    pub fn uses(&self, pointer: &str) -> Uses {
        let pointers = self.pointers();
        let names = self.spread(&[pointer], |to, from, name| {
            let base = regex!(r"^(?:\w+ < [^>]* > \( |\( [\w ]+ \* \) |\( )*(& )?(\w+)( \[)?")
                .captures(from);
            pointers.contains(to)
                && base.is_some_and(|found| {
                    &found[2] == name && found.get(1).is_some() == found.get(3).is_some()
                })
        });
        let mut uses = Uses::default();
        let words = tokens::split(&self.text);
        for at in (0..words.len()).filter(|&at| names.contains(words[at])) {
            let word = |at: usize| words.get(at).copied().unwrap_or(";");
            let before = word(at.wrapping_sub(2));
            let (index, end) = match (word(at.wrapping_sub(1)), word(at + 1)) {
                (_, "[") => {
                    let close = tokens::closing(&words, at + 1);
                    (words[at + 2..close].join(" "), close)
                }
                ("*", _) if !is_name(before) || before == "else" => ("0".into(), at),
                _ => continue,
            };
            let next = word(if word(end + 1) == "." { end + 3 } else { end + 1 });
            if regex!(r"^[-+*&|^]?=$").is_match(next) {
                uses.accumulates |= next != "=";
                uses.writes.push(index);
            }
        }
        for (name, arguments) in tokens::calls(&self.text) {
            let first = arguments.first().map_or("", String::as_str);
            if regex!("^atom(?:ic)?[_A-Z]").is_match(&name)
                && !name.contains("load")
                && mentions_any(first, &names)
            {
                let index = regex!(r"\[ (.*) \]|\+ (.*)").captures(first);
                let index = index.and_then(|found| found.get(1).or(found.get(2)));
                uses.writes.push(index.map_or("0", |index| index.as_str()).into());
                uses.accumulates = true;
            } else if let [_, index, pointer] = &arguments[..]
                && name.starts_with("vstore")
                && mentions_any(pointer, &names)
            {
                uses.writes.push(index.clone());
            }
        }
        uses
    }

    /// The operators that are applied to values from `data`, without repeats.
    pub fn operators(&self, data: &BTreeSet<String>) -> Vec<Operator> {
        let is_data = |text: &str| text.split(' ').next().is_some_and(|name| data.contains(name));
        let mut found = Vec::new();
        for (name, arguments) in tokens::calls(&self.text) {
            let has_data = mentions_any(&arguments.join(" "), data);
            if has_data && self.called.iter().all(|f| f.name != name) {
                let squares = matches!(&arguments[..], [a, b, ..] if a == b || b.trim_end_matches(['f', '.', '0']) == "2");
                match name.as_str() {
                    "fma" | "fmaf" | "mad" | "dot" | "pow" | "powf" | "pown" if squares => {
                        found.extend([Operator::Sumsq, Operator::Sum])
                    }
                    // With one input, a dot product is a way to add a vector's components.
                    "dot" => found.push(Operator::Sum),
                    _ => found.extend(named(&name).filter(|&op| op != Operator::Dot)),
                }
            }
        }
        // The operand that is kept after a comparison tells a maximum from a minimum.
        let choice = regex!(&format!(r"{OPERAND} ([<>])=? {OPERAND}[^;?]*?(?:\?| =) {OPERAND}"));
        let mut from = 0;
        while let Some(parts) = choice.captures_at(&self.text, from) {
            // A test of bounds may come first and span the comparison that matters.
            from = parts.get(2).map_or(self.text.len(), |sign| sign.end());
            let is_kept = parts[4] == parts[1] || parts[4] == parts[3];
            if is_kept && is_data(&parts[1]) && is_data(&parts[3]) {
                let keeps_greater = (parts[4] == parts[1]) == (&parts[2] == ">");
                found.push(if keeps_greater { Operator::Max } else { Operator::Min });
            }
        }
        let values = regex!(r" \[ [^\]]* \]| \. \w+").replace_all(&self.text, "");
        let counts = regex!(
            r"= \(? ?(\w+) != 0|&& (\w+) != 0|\? \(? ?(\w+) != 0|if \( (\w+) != 0[\w.]* \) \w+ \+\+"
        );
        if counts.captures_iter(&values).any(|test| is_data(test.extract::<1>().1[0])) {
            found.push(Operator::Count);
        }
        for (left, sign, right) in values.split(' ').tuple_windows() {
            if is_data(left) && (sign.len() == 2 || is_data(right)) {
                found.extend(match sign {
                    "+" | "+=" => Some(Operator::Sum),
                    "*" if left == right => Some(Operator::Sumsq),
                    "*" | "*=" => Some(Operator::Product),
                    "&" | "&=" => Some(Operator::And),
                    "|" | "|=" => Some(Operator::Or),
                    "^" | "^=" => Some(Operator::Xor),
                    _ => None,
                });
            }
        }
        found.into_iter().unique().collect()
    }
}

/// What a kernel does with a pointer.
#[derive(Debug, Default)]
pub struct Uses {
    /// The subscript of each write.
    pub writes: Vec<String>,
    /// Whether a write builds on what was there.
    pub accumulates: bool,
}

impl Uses {
    /// Whether a work-item writes two cells of local memory, going by the subscripts.
    pub fn doubles(&self) -> bool {
        let second = regex!(r"\$WG \+ \$LANE|\$LANE \+ \$WG|2 \* \$LANE|\$LANE \* 2");
        self.writes.iter().any(|at| second.is_match(at))
    }
}

/// The operator that a function's name speaks of.
pub fn named(name: &str) -> Option<Operator> {
    let found = regex!(
        r"(?x) _(?: (?<sumsq>sum_?(?:of_)?sq[a-z]*) | (?<dot>[sd]?dot|inner) | (?<count>count|nnz)
        | (?<max>(?:f|h|arg)?max(?:f|imum|loc)?) | (?<min>(?:f|h|arg)?min(?:f|imum|loc)?)
        | (?<product>prod|product) | (?<xor>xor) | (?<and>and) | (?<or>or) | (?<sum>sum|h?add|total) )_"
    );
    let wording = tokens::wording(name);
    // A butterfly shuffle applies no operator to the data.
    let parts =
        found.captures(&wording).filter(|_| !regex!("shfl|shuffle_xor").is_match(&wording))?;
    found.capture_names().flatten().find(|op| parts.name(op).is_some())?.parse().ok()
}

/// Replaces the two languages' names for where a work-item is by ours.
fn with_places(text: &str) -> String {
    // Later entries build on earlier ones.
    let places = [
        (regex!(r"\( (?:unsigned |long |int |uint |ulong |size_t |u?int\d\d_t )+\) "), ""),
        (regex!(r"get_local_id \( 0 \)|threadIdx \. x|\w+ \. thread_rank \( \)"), "$$LANE"),
        (regex!(r"get_group_id \( 0 \)|blockIdx \. x"), "$$GROUP"),
        (regex!(r"get_local_size \( 0 \)|blockDim \. x"), "$$WG"),
        (regex!(r"get_num_groups \( 0 \)|gridDim \. x|get_global_size \( 0 \)"), "$$GRID"),
        (regex!(r"get_global_id \( 0 \)"), "$$ITEM"),
        (regex!(r"this_grid \( \)"), "$$ITEM $$GRID"),
        (regex!(r"(?:static_cast < [\w ]+ >|size_t|u?int\d\d_t) \( (\$\w+) \)"), "$1"),
        (regex!(r"(?:\$GROUP \* \$WG|\$WG \* \$GROUP) \+ \$LANE"), "$$ITEM"),
        (regex!(r"\$LANE \+ (?:\$GROUP \* \$WG|\$WG \* \$GROUP) ([;),])"), "$$ITEM $1"),
    ];
    places.iter().fold(text.into(), |text, (theirs, ours)| theirs.replace_all(&text, *ours).into())
}

/// Replaces variables that only ever hold a built-in position, such as `tid`.
fn inline_places(text: &str) -> String {
    let words = tokens::split(text);
    let changes = regex!(r"^([-+*/]|<<|>>)?=$|^\+\+$|^--$");
    let given = words.iter().tuple_windows().filter(|(_, sign, _, _)| changes.is_match(sign));
    let given = given.into_group_map_by(|assignment| assignment.0);
    let place = |name| {
        let values = given.get(name)?.iter().map(|&(_, sign, value, end)| {
            (*sign == "=" && value.starts_with('$') && [";", ","].contains(end)).then_some(value)
        });
        values.dedup().exactly_one().ok()?
    };
    words.iter().map(|word| place(word).unwrap_or(word)).join(" ")
}
