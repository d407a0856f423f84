//! One entry of a target file's `args`.

use itertools::Itertools;

use super::expr::{Expr, Names};
use super::named;
use super::signature::{Dims, Fill, Number, Tensor, TypeName, Usage};
use super::suggest;
use crate::model::element::Element;
use crate::model::named::intern;
use crate::model::plan::{Holds, Span};

impl TypeName {
    pub fn parse(text: &str) -> Result<Self, String> {
        match text.trim().trim_matches(['{', '}']) {
            "T" | "type" => Ok(Self::Input),
            "acc" | "ACC" => Ok(Self::Acc),
            "result" | "RESULT" => Ok(Self::Result),
            name => name.parse().map(Self::Fixed),
        }
    }

    fn may_be_float(self) -> bool {
        !matches!(self, Self::Fixed(element) if element.lanes > 1 || !element.scalar.is_float())
    }

    fn is_integer(self) -> bool {
        matches!(self, Self::Fixed(Element { scalar, lanes: 1, .. }) if !scalar.is_float())
    }
}

impl Number {
    pub fn parse(text: &str, names: Names) -> Result<Self, String> {
        match (Expr::parse(text, names), text.trim().to_lowercase().as_str()) {
            (Ok(expr), _) => Ok(Self::Expr(expr)),
            (_, "identity") => Ok(Self::Identity),
            (_, "start") => Ok(Self::Start),
            (_, "eps") => Ok(Self::Eps),
            (Err(error), text) => text.parse().map(Self::Fraction).map_err(|_| error),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Argument {
    Tensor(Tensor),
    /// An input, and the output that the kernel leaves in its first cells.
    InPlace(Tensor, Tensor),
    Local {
        of: TypeName,
        count: Expr,
    },
    Scalar(TypeName, Number),
    Struct(Vec<(TypeName, Number)>),
    /// A read-only buffer that holds a struct.
    Record(Vec<(TypeName, Number)>),
    Array(TypeName, Vec<Number>),
    Null,
}

/// Each word, an example of it, and whether an entry of `params` can take its name.
const WORDS: [(&str, &str, bool); 11] = [
    ("in", "in", false),
    ("inout", "inout[groups]", false),
    ("out", "out[groups]", false),
    ("index", "index:u32[groups]", false),
    ("tmp", "tmp:u32[1]=0", false),
    ("local", "local[wg]", false),
    ("offsets", "offsets:i32", true),
    ("null", "null", true),
    ("weight", "weight", true),
    ("bias", "bias", true),
    ("label", "label:i32", true),
];

/// The most bytes of arguments that CUDA passes is 4096, and a field takes up to eight.
const MAX_FIELDS: usize = 512;

/// Splits a list at the commas that no bracket encloses.
pub fn entries(text: &str) -> Result<Vec<&str>, String> {
    let mut depth = 0;
    let entries = text.split(|c| {
        depth += i32::from("([{".contains(c)) - i32::from(")]}".contains(c));
        c == ',' && depth == 0
    });
    let entries = entries.map(str::trim).filter(|entry| !entry.is_empty()).collect_vec();
    match entries.len() {
        1..=MAX_FIELDS => Ok(entries),
        _ => Err(format!("a struct or an array has from 1 to {MAX_FIELDS} values")),
    }
}

fn parse_array(text: &str, names: Names) -> Result<(TypeName, Vec<Number>), String> {
    let parts =
        text.rsplit_once(']').and_then(|(list, of)| Some((list, of.trim().strip_prefix(':')?)));
    let (list, of) = parts.ok_or("an array is written like `[rows, size]:u64`")?;
    let values = entries(&list[1..])?.into_iter().map(|entry| Number::parse(entry, names));
    Ok((TypeName::parse(of)?, values.try_collect()?))
}

fn parse_struct(text: &str, names: Names) -> Result<Vec<(TypeName, Number)>, String> {
    const EXAMPLE: &str = "a struct has scalars and arrays, as in `{size:i64, [1, pitch]:i64}`";
    let mut fields = Vec::new();
    for entry in entries(text[1..].strip_suffix('}').ok_or(EXAMPLE)?)? {
        match (!entry.starts_with('{'))
            .then(|| Argument::parse(entry, names, 0, false))
            .transpose()?
        {
            Some(Argument::Scalar(of, number)) => fields.push((of, number)),
            Some(Argument::Array(of, numbers)) => {
                fields.extend(numbers.into_iter().map(|number| (of, number)))
            }
            // A pointer that is not used takes its eight bytes all the same.
            Some(Argument::Null) => {
                fields.push((TypeName::parse("u64")?, Number::Expr(Expr::Number(0))))
            }
            _ => return Err(format!("`{entry}` cannot be a field; {EXAMPLE}")),
        }
    }
    if fields.iter().any(|field| matches!(field.0, TypeName::Fixed(Element { lanes: 2.., .. }))) {
        return Err(format!("write a vector's components one by one; {EXAMPLE}"));
    }
    Ok(fields)
}

impl Argument {
    /// Reads an entry of `args` that follows so many `operands`. It may start with a name, as in
    /// `mean=out:f32[rows]`.
    pub fn parse_named(
        text: &str,
        names: Names,
        operands: usize,
    ) -> Result<(Option<&'static str>, Self), String> {
        let is_name = |name: &str| {
            name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c == '_' || c.is_ascii_alphanumeric())
        };
        let named = text
            .split_once('=')
            .filter(|(name, rest)| is_name(name.trim()) && !rest.starts_with('='));
        if !names.dims.is_empty() {
            let (name, rest) = named.map_or((None, text), |it| (Some(intern(it.0.trim())), it.1));
            if let Some(tensor) = named::argument(name, rest, names)? {
                return Ok((None, Self::Tensor(tensor)));
            }
        }
        match (Self::parse(text, names, operands, false), named) {
            (Err(_), Some((name, rest))) => {
                Ok((Some(intern(name.trim())), Self::parse(rest, names, operands, true)?))
            }
            (argument, _) => Ok((None, argument?)),
        }
    }

    fn parse(text: &str, names: Names, operands: usize, named: bool) -> Result<Self, String> {
        let text = text.trim();
        if text.starts_with('{') {
            return parse_struct(text, names).map(Self::Struct);
        } else if let Some(inner) = text.strip_prefix('[').and_then(|it| it.strip_suffix(']'))
            && inner.trim_start().starts_with('{')
        {
            return parse_struct(inner.trim(), names).map(Self::Record);
        } else if text.starts_with('[') {
            return parse_array(text, names).map(|(of, values)| Self::Array(of, values));
        }
        let (head, count, tail) = match text.split_once('[') {
            Some((head, rest)) => {
                let (count, tail) = rest.rsplit_once(']').ok_or("a `[` is not closed")?;
                let count = match Expr::parse(count, names) {
                    Err(_) if count.trim() == "in" => Dims::Of(Span::Elements),
                    expr => Dims::Cells(expr?),
                };
                (head, Some(count), tail.trim())
            }
            None => (text, None, ""),
        };
        let (word, of) = match head.split_once(':') {
            Some((word, of)) => (word.trim(), Some(TypeName::parse(of)?)),
            None => (head.trim(), None),
        };
        let fill = match tail.strip_prefix('=') {
            None if tail.is_empty() => Fill::Poison,
            None => return Err(format!("expected `=identity` or `=0` in place of `{tail}`")),
            Some(number) => Fill::Value(Number::parse(number, names)?),
        };
        let is_param = names.params.iter().any(|param| param == word);
        let known = WORDS.iter().find(|it| it.0.eq_ignore_ascii_case(word) && !(it.2 && is_param));
        let tensor = |tensor| Ok(Self::Tensor(tensor));
        let written = |word, usage, of, dims| Tensor {
            fill: fill.clone(),
            ..Tensor::written(word, usage, of, dims)
        };
        let out = |holds, of: Option<_>, dims| {
            written("out", Usage::Write(holds), of.unwrap_or(TypeName::Result), dims)
        };
        match (known.map(|it| it.0), of, count, tail.is_empty()) {
            (Some("in"), None, None, _) => tensor(Tensor::operand(operands)),
            (Some(word @ "inout"), None, Some(dims), true) => {
                let input = Tensor { word, usage: Usage::Consume, ..Tensor::operand(operands) };
                match dims {
                    Dims::Cells(Expr::Number(0)) => tensor(input),
                    dims => Ok(Self::InPlace(input, out(Holds::Values, None, dims))),
                }
            }
            (Some("out"), of, Some(dims), _) if named => tensor(out(Holds::Named, of, dims)),
            (Some("out"), None | Some(TypeName::Result | TypeName::Acc), Some(dims), _) => {
                tensor(out(Holds::Values, of, dims))
            }
            (Some("out"), Some(_), Some(_), _) => {
                Err("the type of `out` is set by the key `result`, or else by the key `acc`".into())
            }
            (Some(word @ "tmp"), of, Some(dims), _) => {
                tensor(written(word, Usage::Scratch, of.unwrap_or(TypeName::Acc), dims))
            }
            (Some(word @ "index"), Some(of), Some(dims), _) if of.is_integer() => {
                tensor(written(word, Usage::Write(Holds::Positions), of, dims))
            }
            (Some("local"), of, Some(Dims::Cells(count)), true) => {
                Ok(Self::Local { of: of.unwrap_or(TypeName::Acc), count })
            }
            (Some("offsets"), Some(of), None, _) if of.is_integer() => tensor(Tensor::offsets(of)),
            (Some("null"), None, None, _) => Ok(Self::Null),
            (Some("weight"), of, None, _) if of.is_none_or(TypeName::may_be_float) => {
                tensor(Tensor::weight(of.unwrap_or(TypeName::Input)))
            }
            (Some("bias"), of, None, _) if of.is_none_or(TypeName::may_be_float) => {
                tensor(Tensor::bias(of.unwrap_or(TypeName::Input)))
            }
            (Some("label"), Some(of), None, _) if of.is_integer() => tensor(Tensor::label(of)),
            (Some(word), ..) => {
                Err(format!("`{word}` is written like `{}`", known.map_or("", |it| it.1)))
            }
            (None, of, count, _) => match (Number::parse(word, names), of, count) {
                (Ok(number @ (Number::Identity | Number::Start)), of, None) => {
                    Ok(Self::Scalar(of.unwrap_or(TypeName::Acc), number))
                }
                (Ok(Number::Eps), of, None) if !of.is_some_and(TypeName::may_be_float) => {
                    Err("`eps` is written like `eps:f32`".into())
                }
                (number, Some(of), None) => Ok(Self::Scalar(of, number?)),
                (Ok(_), None, None) => Err(format!("a scalar needs its type, as in `{word}:u32`")),
                _ => {
                    let words =
                        WORDS.iter().map(|it| it.0).chain(["identity", "start", "size:u32"]);
                    Err(format!("`{word}` is not a kind of argument; {}", suggest(word, words)))
                }
            },
        }
    }

    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        let tensors = match self {
            Self::Tensor(tensor) => [Some(tensor), None],
            Self::InPlace(input, output) => [Some(input), Some(output)],
            _ => [None; 2],
        };
        tensors.into_iter().flatten()
    }

    pub fn tensors_mut(&mut self) -> impl Iterator<Item = &mut Tensor> {
        let tensors = match self {
            Self::Tensor(tensor) => [Some(tensor), None],
            Self::InPlace(input, output) => [Some(input), Some(output)],
            _ => [None, None],
        };
        tensors.into_iter().flatten()
    }

    /// The type in which the kernel is told `eps` here, if it is.
    pub fn eps(&self) -> Option<TypeName> {
        match self {
            Self::Scalar(of, Number::Eps) => Some(*of),
            Self::Struct(fields) | Self::Record(fields) => {
                fields.iter().find(|field| field.1 == Number::Eps).map(|field| field.0)
            }
            Self::Array(of, numbers) => numbers.contains(&Number::Eps).then_some(*of),
            _ => None,
        }
    }

    /// The values that the kernel receives as scalars, fields or entries.
    pub fn numbers(&self) -> Vec<&Number> {
        match self {
            Self::Scalar(_, number) => vec![number],
            Self::Struct(fields) | Self::Record(fields) => {
                fields.iter().map(|field| &field.1).collect()
            }
            Self::Array(_, numbers) => numbers.iter().collect(),
            _ => Vec::new(),
        }
    }

    /// The expressions among those values.
    pub fn told(&self) -> impl Iterator<Item = &Expr> {
        let numbers = self.numbers().into_iter();
        numbers.filter_map(|number| if let Number::Expr(expr) = number { Some(expr) } else { None })
    }

    /// The expression that says how many cells it has.
    pub fn count(&self) -> Option<&Expr> {
        match self {
            Self::Local { count, .. } => Some(count),
            _ => self.tensors().find_map(|tensor| tensor.dims.expr()),
        }
    }
}
