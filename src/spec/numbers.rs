//! Finds the integers in the code under test, since those may decide which path a shape takes.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::Target;
use crate::model::language::Language;

const LARGEST: u64 = 1 << 26;
const MOST: usize = 200;

fn literal(text: &str) -> Option<u64> {
    let text = text.trim().trim_end_matches(['u', 'U', 'l', 'L']).replace('\'', "");
    match text.get(..2) {
        Some("0x" | "0X") => u64::from_str_radix(&text[2..], 16).ok(),
        _ => text.parse().ok(),
    }
}

/// The integers of a source in C or its like. Those in a comparison, a quotient or a definition come first.
fn in_source(source: &str) -> Vec<u64> {
    static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        let skipped = r#"(?s:/\*.*?\*/)|//.*|"(?:[^"\\\n]|\\.)*"|#\s*(?:line|version).*"#;
        let number = r"[\w.']+(?:\s*(?:<<|\*)\s*\d[\w.']*)*";
        let deciding = r"(?:[^<>][<>]=?|[=!]=|[%/&]|\bcase|\bdefine\s+\w+|\b(?:const|constexpr)\b[^=;]*=)[\s(]*$";
        [skipped, number, deciding].map(|it| Regex::new(it).expect("a valid pattern"))
    });
    let [skipped, number, deciding] = &*PATTERNS;
    let mut found = Vec::new();
    for line in skipped.replace_all(source, " ").lines() {
        for word in
            number.find_iter(line).filter(|it| it.as_str().contains(|c: char| c.is_ascii_digit()))
        {
            let shifted = |text: &str| match text.split_once("<<") {
                Some((value, by)) => literal(value)?.checked_shl(literal(by)?.try_into().ok()?),
                None => literal(text),
            };
            let factors = word.as_str().split('*').filter_map(shifted).collect_vec();
            let product = factors.iter().try_fold(1u64, |all, &it| all.checked_mul(it));
            let (before, after) = (&line[..word.start()], &line[word.end()..]);
            let decides = !factors.is_empty()
                && (deciding.is_match(before) || after.trim_start().starts_with(['<', '>', '=']));
            found.extend(product.into_iter().chain(factors).map(|value| (!decides, value)));
        }
    }
    // The file that the target names comes after its headers.
    found.reverse();
    found.sort_by_key(|it| it.0);
    found.into_iter().map(|it| it.1).collect()
}

impl Target {
    /// The numbers of the target file and of its code, the likeliest to decide on a path first.
    pub fn numbers(&self) -> Vec<u64> {
        let defined = self.params().iter().flat_map(|param| &param.1).map(|it| it.unsigned_abs());
        let listed = self.library().into_iter().flat_map(|library| library.numbers.iter().copied());
        let written = if self.is_python() || self.language() == Some(Language::SpirV) {
            Vec::new()
        } else {
            in_source(&self.text.source)
        };
        // A kernel's `options` and `prelude` may define some.
        let given = self.kernels().map(|_| in_source(&self.text.toml.replace('"', " ")));
        let all = itertools::chain!(
            listed,
            written,
            self.constants(),
            given.into_iter().flatten(),
            defined
        );
        all.filter(|it| (2..=LARGEST).contains(it)).unique().take(MOST).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_as_c_has_them_and_those_of_conditions_come_first() {
        let source = "x = y2 + 7 + 1.5e3f; // 99\n#line 40 \"a3.h\"\nif (n == 11008u || n * 3 > 1 << 12) /* 98 */ z[0x10] = 6 * 7;";
        let found = in_source(source).into_iter().filter(|&it| it > 1).unique().collect_vec();
        assert_eq!(found, [4096, 3, 11008, 7, 6, 42, 16]);
    }
}
