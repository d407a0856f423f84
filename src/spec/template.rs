//! Text with `{...}` placeholders, for kernel names, build options and added source.

use super::expr::{Expr, Names};
use super::suggest;
use crate::model::language::Language;
use crate::model::operator::Reduction;
use crate::model::shader::DEFAULT;

type Speller = fn(&Reduction, Language) -> String;

const NAMES: [(&str, Speller); 9] = [
    ("T", |r, language| language.element(r.element)),
    ("ACC", |r, language| language.element(r.acc)),
    ("type", |r, _| r.element.to_string()),
    ("acc", |r, _| r.acc.to_string()),
    ("op", |r, _| r.op.to_string()),
    ("identity", |r, language| language.literal(r.acc.scalar, r.identity())),
    ("combine", |r, language| language.combine(r.op.fold(), r.acc.scalar)),
    ("RESULT", |r, language| language.element(r.result)),
    ("result", |r, _| r.result.to_string()),
];

#[derive(Clone, Debug)]
enum Piece {
    Text(String),
    Name(Speller),
    Expr(Expr),
}

#[derive(Clone, Debug, Default)]
pub struct Template(Vec<Piece>);

/// Whether braces that hold no placeholder are a mistake or the text's own.
#[derive(Clone, Copy, PartialEq)]
pub enum Braces {
    Placeholders,
    AlsoCode,
    /// In a file with no key for lines, where `{rows}` or `{result}` is code as well.
    CodeWithoutLines,
}

impl Template {
    pub fn parse(text: &str, names: Names, braces: Braces) -> Result<Self, String> {
        let mut pieces = Vec::new();
        let mut done = 0;
        let mut open = None;
        for (at, brace) in text.match_indices(['{', '}']) {
            if brace == "{" {
                open = Some(at);
            } else if let Some(start) = open.take()
                && let Some(piece) = placeholder(text[start + 1..at].trim(), names, braces)?
            {
                pieces.extend([Piece::Text(text[done..start].into()), piece]);
                done = at + 1;
            }
        }
        pieces.push(Piece::Text(text[done..].into()));
        Ok(Self(pieces))
    }

    /// A specialisation constant: an expression, a fraction, `true`, `false` or `default`.
    pub fn of_constant(text: &str, names: Names) -> Result<Self, String> {
        let text = text.trim();
        match Expr::parse(text, names) {
            Ok(expr) => Ok(Self(vec![Piece::Expr(expr)])),
            Err(_) if text.parse::<f64>().is_ok() || ["true", "false", DEFAULT].contains(&text) => {
                Ok(Self(vec![Piece::Text(text.into())]))
            }
            Err(error) => Err(error),
        }
    }

    pub fn starts_with(&self, prefix: &str) -> bool {
        matches!(self.0.first(), Some(Piece::Text(text)) if text.starts_with(prefix))
    }

    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.0
            .iter()
            .filter_map(|piece| if let Piece::Expr(expr) = piece { Some(expr) } else { None })
    }

    /// Fills in the placeholders, taking a number from `numbers` for each of [`exprs`](Self::exprs).
    pub fn fill(
        &self,
        reduction: &Reduction,
        language: Language,
        numbers: &mut impl Iterator<Item = i64>,
    ) -> String {
        let mut spell = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Name(spell) => spell(reduction, language),
            Piece::Expr(_) => numbers.next().expect("a number for each expression").to_string(),
        };
        self.0.iter().map(&mut spell).collect()
    }
}

fn placeholder(inner: &str, names: Names, braces: Braces) -> Result<Option<Piece>, String> {
    let old = braces == Braces::CodeWithoutLines;
    let taken = names.params.iter().any(|param| param == inner)
        || old && inner.eq_ignore_ascii_case("result");
    if let Some((_, spell)) = NAMES.iter().find(|name| name.0 == inner && !taken) {
        return Ok(Some(Piece::Name(*spell)));
    }
    let is_code = |expr: &Expr| {
        let of_lines = |leaf: &&Expr| matches!(leaf, Expr::Var(var) if var.is_of_lines());
        // `{0}` in code is an initialiser.
        expr.leaves().iter().all(|leaf| matches!(leaf, Expr::Number(_)))
            || old && expr.leaves().iter().any(of_lines)
    };
    match (Expr::parse(inner, names), braces != Braces::Placeholders) {
        (Ok(expr), true) if is_code(&expr) => Ok(None),
        (Ok(expr), _) => Ok(Some(Piece::Expr(expr))),
        (Err(_), true) => Ok(None),
        (Err(_), _) if inner.chars().all(char::is_alphanumeric) => {
            let names = NAMES.iter().map(|name| name.0 as &str).chain(names.all().map(|it| it.0));
            Err(format!("`{{{inner}}}` is not a placeholder; {}", suggest(inner, names)))
        }
        (Err(error), _) => Err(error),
    }
}
