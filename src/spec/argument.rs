//! One entry of a target file's `args`.

use super::expr::Expr;
use super::suggest;
use crate::model::element::Element;
use crate::model::operator::Reduction;

/// A type in an argument: a fixed one, or the case's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TypeName {
    Input,
    Acc,
    Fixed(Element),
}

impl TypeName {
    fn parse(text: &str) -> Result<Self, String> {
        match text.trim().trim_matches(['{', '}']) {
            "T" | "type" => Ok(Self::Input),
            "acc" | "ACC" => Ok(Self::Acc),
            name => name.parse().map(Self::Fixed),
        }
    }

    pub fn of(self, reduction: &Reduction) -> Element {
        match self {
            Self::Input => reduction.element,
            Self::Acc => reduction.acc,
            Self::Fixed(element) => element,
        }
    }
}

/// What a buffer starts with.
#[derive(Clone, Debug, PartialEq)]
pub enum Start {
    Poison,
    Identity,
    Number(Expr),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Out,
    Index,
    Tmp,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Argument {
    In,
    InOut(Expr),
    Global { role: Role, of: TypeName, count: Expr, start: Start },
    Local { of: TypeName, count: Expr },
    Scalar { of: TypeName, value: Expr },
    Fraction { of: TypeName, value: f64 },
    Identity(TypeName),
}

const FORMS: [(&str, &str); 6] = [
    ("in", "in"),
    ("inout", "inout[groups]"),
    ("out", "out[groups]"),
    ("index", "index:u32[groups]"),
    ("tmp", "tmp:u32[1]=0"),
    ("local", "local[wg]"),
];

impl Argument {
    pub fn parse(text: &str, params: &[String]) -> Result<Self, String> {
        let expr = |text: &str| Expr::parse(text, params);
        let (head, count, tail) = match text.split_once('[') {
            Some((head, rest)) => {
                let (count, tail) = rest.rsplit_once(']').ok_or("a `[` is not closed")?;
                (head, Some(expr(count)?), tail.trim())
            }
            None => (text, None, ""),
        };
        let (word, of) = match head.split_once(':') {
            Some((word, of)) => (word.trim(), Some(TypeName::parse(of)?)),
            None => (head.trim(), None),
        };
        let start = match tail.strip_prefix('=').map(str::trim) {
            None if tail.is_empty() => Start::Poison,
            None => return Err(format!("expected `=identity` or `=0` in place of `{tail}`")),
            Some("identity") => Start::Identity,
            Some(number) => Start::Number(expr(number)?),
        };
        let keyword = word.to_lowercase();
        let global = |role, of, count| Ok(Self::Global { role, of, count, start: start.clone() });
        match (keyword.as_str(), of, count, start == Start::Poison) {
            ("in", None, None, true) => Ok(Self::In),
            ("inout", None, Some(count), true) => Ok(Self::InOut(count)),
            ("out", None, Some(count), _) => global(Role::Out, TypeName::Acc, count),
            ("out", Some(_), Some(_), _) => Err("the type of `out` is set by the key `acc`".into()),
            ("tmp", of, Some(count), _) => global(Role::Tmp, of.unwrap_or(TypeName::Acc), count),
            (
                "index",
                Some(of @ TypeName::Fixed(Element { scalar, lanes: 1, .. })),
                Some(count),
                _,
            ) if !scalar.is_float() => global(Role::Index, of, count),
            ("local", of, Some(count), true) => {
                Ok(Self::Local { of: of.unwrap_or(TypeName::Acc), count })
            }
            ("identity", of, None, _) => Ok(Self::Identity(of.unwrap_or(TypeName::Acc))),
            (_, of, count, _) => match (FORMS.iter().find(|form| form.0 == keyword), of, count) {
                (Some((word, form)), ..) => Err(format!("`{word}` is written like `{form}`")),
                (None, Some(of), None) => match (expr(word), word.parse()) {
                    (Ok(value), _) => Ok(Self::Scalar { of, value }),
                    (Err(_), Ok(value)) => Ok(Self::Fraction { of, value }),
                    (Err(error), Err(_)) => Err(error),
                },
                (None, None, None) if expr(word).is_ok() => {
                    Err(format!("a scalar needs its type, as in `{word}:u32`"))
                }
                _ => {
                    let words = FORMS.iter().map(|form| form.0).chain(["identity", "size:u32"]);
                    Err(format!("`{word}` is not a kind of argument; {}", suggest(word, words)))
                }
            },
        }
    }

    pub fn role(&self) -> Option<Role> {
        if let Self::Global { role, .. } = self { Some(*role) } else { None }
    }

    pub fn is_input(&self) -> bool {
        matches!(self, Self::In | Self::InOut(_))
    }

    /// Whether the kernel leaves partial results here. `inout[0]` is input that it may overwrite.
    pub fn has_values(&self) -> bool {
        matches!(self, Self::InOut(count) if *count != Expr::Number(0))
            || self.role() == Some(Role::Out)
    }

    /// The expression whose value the kernel receives, if this is a scalar.
    pub fn scalar(&self) -> Option<&Expr> {
        if let Self::Scalar { value, .. } = self { Some(value) } else { None }
    }
}
