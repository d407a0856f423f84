//! C as a row of tokens with one space between them, in which patterns are easy to find.

use std::collections::BTreeSet;

use itertools::Itertools;

/// A pattern that is compiled once.
macro_rules! regex {
    ($pattern:expr) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($pattern).expect("the pattern is valid"));
        &*PATTERN
    }};
}
pub(super) use regex;

pub fn without_comments(source: &str) -> String {
    let source = source.replace("\\\r\n", "").replace("\\\n", "");
    let pieces = regex!(r#"(?s)//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])')"#);
    // Literals are matched so that a `//` inside one starts no comment.
    pieces.replace_all(&source, "$1 ").into()
}

/// A line's tokens, without its string and character literals.
pub fn spaced(line: &str) -> String {
    let token = regex!(
        r#""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'|[0-9][\w.]*|\w+|<<=?|>>=?|&&|\|\||\+\+|--|->|::|[-+*/%&|^<>=!]=|\S"#
    );
    let tokens = token.find_iter(line).map(|found| found.as_str());
    tokens.filter(|token| !token.starts_with(['"', '\''])).join(" ")
}

pub fn split(text: &str) -> Vec<&str> {
    text.split_whitespace().collect()
}

pub fn is_name(word: &str) -> bool {
    word.starts_with(|c: char| c.is_alphabetic() || c == '_')
}

pub fn mentions(text: &str, name: &str) -> bool {
    text.split(' ').any(|word| word == name)
}

pub fn mentions_any(text: &str, names: &BTreeSet<String>) -> bool {
    text.split(' ').any(|word| names.contains(word))
}

fn nesting(word: &str) -> i64 {
    match word {
        "(" | "[" | "{" => 1,
        ")" | "]" | "}" => -1,
        _ => 0,
    }
}

/// Where the bracket at `open` closes; the end if it never does.
pub fn closing(words: &[&str], open: usize) -> usize {
    let mut depth = 0;
    let length = words[open..].iter().position(|word| {
        depth += nesting(word);
        depth == 0
    });
    length.map_or(words.len(), |length| open + length)
}

/// The expression with which a text starts.
pub fn expression(text: &str) -> String {
    let mut depth = 0;
    let mut words = text.split(' ').take_while(|word| {
        depth += nesting(word);
        depth > 0 || depth == 0 && ![",", ";"].contains(word)
    });
    words.join(" ")
}

/// The parts of a list.
pub fn by_comma(words: &[&str]) -> Vec<String> {
    let mut depth = 0;
    let parts = words.split(|word| {
        depth += nesting(word);
        depth == 0 && *word == ","
    });
    parts.map(|part| part.join(" ")).filter(|part| !part.is_empty() && part != "void").collect()
}

/// Each call in a text: the function's name and its arguments.
pub fn calls(text: &str) -> Vec<(String, Vec<String>)> {
    let plain = regex!(r"(\w) < [\w ,]+ > \(").replace_all(text, "$1 (");
    let words = split(&plain);
    let opens = (1..words.len()).filter(|&at| words[at] == "(" && is_name(words[at - 1]));
    opens.map(|at| (words[at - 1].into(), by_comma(&words[at + 1..closing(&words, at)]))).collect()
}

/// The name that a declaration declares, and the rest of it. An array counts as a pointer.
pub fn declared(declaration: &str) -> (String, String) {
    let plain = regex!(r"__attribute__ \( \(.*?\) \)| = .*").replace_all(declaration, "");
    let (plain, star) = plain.split_once('[').map_or((&*plain, ""), |parts| (parts.0, " *"));
    let (rest, name) = plain.trim().rsplit_once(' ').unwrap_or(("", plain.trim()));
    (name.into(), format!("{rest}{star}"))
}

/// A name in lower case with `_` around each of its words: `_block_size_` for `blockSize`.
pub fn wording(name: &str) -> String {
    let parted = regex!("([a-z])([A-Z0-9])").replace_all(name, "${1}_$2");
    format!("_{}_", parted.replace("::", "_").to_lowercase().trim_matches('_'))
}
