//! One entry of a target file's `args`.

use itertools::Itertools;

use super::expr::Expr;
use super::suggest;
use crate::model::element::Element;
use crate::model::operator::Reduction;

/// A type in an argument: a fixed one, or the case's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TypeName {
    Input,
    Acc,
    Result,
    Fixed(Element),
}

impl TypeName {
    fn parse(text: &str) -> Result<Self, String> {
        match text.trim().trim_matches(['{', '}']) {
            "T" | "type" => Ok(Self::Input),
            "acc" | "ACC" => Ok(Self::Acc),
            "result" | "RESULT" => Ok(Self::Result),
            name => name.parse().map(Self::Fixed),
        }
    }

    pub fn of(self, reduction: &Reduction) -> Element {
        match self {
            Self::Input => reduction.element,
            Self::Acc => reduction.acc,
            Self::Result => reduction.result,
            Self::Fixed(element) => element,
        }
    }

    fn may_be_float(self) -> bool {
        !matches!(self, Self::Fixed(element) if element.lanes > 1 || !element.scalar.is_float())
    }

    fn is_integer(self) -> bool {
        matches!(self, Self::Fixed(Element { scalar, lanes: 1, .. }) if !scalar.is_float())
    }
}

/// A value that a kernel is given, or that a buffer starts with.
#[derive(Clone, Debug, PartialEq)]
pub enum Number {
    Expr(Expr),
    Fraction(f64),
    Identity,
    /// The input's `start`.
    Start,
    /// The target's `eps`, or else the input's.
    Eps,
}

impl Number {
    fn parse(text: &str, params: &[String]) -> Result<Self, String> {
        match (Expr::parse(text, params), text.trim().to_lowercase().as_str()) {
            (Ok(expr), _) => Ok(Self::Expr(expr)),
            (_, "identity") => Ok(Self::Identity),
            (_, "start") => Ok(Self::Start),
            (_, "eps") => Ok(Self::Eps),
            (Err(error), text) => text.parse().map(Self::Fraction).map_err(|_| error),
        }
    }
}

/// How many cells a buffer has.
#[derive(Clone, Debug, PartialEq)]
pub enum Count {
    Cells(Expr),
    /// The first of these cells hold a result for each element, in the input's order.
    Each(Expr),
    /// As many as the input has, and laid out as they are.
    AsInput,
}

impl Count {
    pub fn expr(&self) -> Option<&Expr> {
        match self {
            Self::Cells(expr) | Self::Each(expr) => Some(expr),
            Self::AsInput => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Out,
    Index,
    Tmp,
    /// An output that has a name, such as each row's mean.
    Further,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Argument {
    In,
    InOut(Count),
    /// With no `initial` value it starts as poison.
    Global {
        role: Role,
        of: TypeName,
        count: Count,
        initial: Option<Number>,
    },
    Local {
        of: TypeName,
        count: Expr,
    },
    Scalar(TypeName, Number),
    Struct(Vec<(TypeName, Number)>),
    Array(TypeName, Vec<Number>),
    Offsets(TypeName),
    Weight(TypeName),
    Bias(TypeName),
    /// A position for each line.
    Label(TypeName),
    Null,
}

/// Each word, an example of it, and whether an entry of `params` can take its name.
const FORMS: [(&str, &str, bool); 11] = [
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
fn entries(text: &str) -> Result<Vec<&str>, String> {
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

fn parse_array(text: &str, params: &[String]) -> Result<(TypeName, Vec<Number>), String> {
    let parts =
        text.rsplit_once(']').and_then(|(list, of)| Some((list, of.trim().strip_prefix(':')?)));
    let (list, of) = parts.ok_or("an array is written like `[rows, size]:u64`")?;
    let values = entries(&list[1..])?.into_iter().map(|entry| Number::parse(entry, params));
    Ok((TypeName::parse(of)?, values.try_collect()?))
}

fn parse_struct(text: &str, params: &[String]) -> Result<Argument, String> {
    const EXAMPLE: &str = "a struct has scalars and arrays, as in `{size:i64, [1, pitch]:i64}`";
    let mut fields = Vec::new();
    for entry in entries(text[1..].strip_suffix('}').ok_or(EXAMPLE)?)? {
        match (!entry.starts_with('{')).then(|| Argument::parse(entry, params)).transpose()? {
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
    Ok(Argument::Struct(fields))
}

impl Argument {
    /// Reads an entry of `args`, which may start with a name, as in `mean=out:f32[rows]`.
    pub fn parse_named(text: &str, params: &[String]) -> Result<(Option<String>, Self), String> {
        let is_name = |name: &str| {
            name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c == '_' || c.is_ascii_alphanumeric())
        };
        let named = text
            .split_once('=')
            .filter(|(name, rest)| is_name(name.trim()) && !rest.starts_with('='));
        match (Self::parse(text, params), named) {
            (Err(_), Some((name, rest))) => {
                Ok((Some(name.trim().into()), Self::parse_as(rest, params, true)?))
            }
            (argument, _) => Ok((None, argument?)),
        }
    }

    fn parse(text: &str, params: &[String]) -> Result<Self, String> {
        Self::parse_as(text, params, false)
    }

    fn parse_as(text: &str, params: &[String], named: bool) -> Result<Self, String> {
        let text = text.trim();
        if text.starts_with('{') {
            return parse_struct(text, params);
        } else if text.starts_with('[') {
            return parse_array(text, params).map(|(of, values)| Self::Array(of, values));
        }
        let (head, count, tail) = match text.split_once('[') {
            Some((head, rest)) => {
                let (count, tail) = rest.rsplit_once(']').ok_or("a `[` is not closed")?;
                let count = match Expr::parse(count, params) {
                    Err(_) if count.trim() == "in" => Count::AsInput,
                    expr => Count::Cells(expr?),
                };
                (head, Some(count), tail.trim())
            }
            None => (text, None, ""),
        };
        let (word, of) = match head.split_once(':') {
            Some((word, of)) => (word.trim(), Some(TypeName::parse(of)?)),
            None => (head.trim(), None),
        };
        let initial = match tail.strip_prefix('=') {
            None if tail.is_empty() => None,
            None => return Err(format!("expected `=identity` or `=0` in place of `{tail}`")),
            Some(number) => Some(Number::parse(number, params)?),
        };
        let is_param = params.iter().any(|param| param == word);
        let form =
            FORMS.iter().find(|form| form.0.eq_ignore_ascii_case(word) && !(form.2 && is_param));
        let global =
            |role, of, count| Ok(Self::Global { role, of, count, initial: initial.clone() });
        match (form.map(|form| form.0), of, count, initial.is_none()) {
            (Some("in"), None, None, _) => Ok(Self::In),
            (Some("inout"), None, Some(count), true) => Ok(Self::InOut(count)),
            (Some("out"), of, Some(count), _) if named => {
                global(Role::Further, of.unwrap_or(TypeName::Result), count)
            }
            (Some("out"), None | Some(TypeName::Result | TypeName::Acc), Some(count), _) => {
                global(Role::Out, of.unwrap_or(TypeName::Result), count)
            }
            (Some("out"), Some(_), Some(_), _) => {
                Err("the type of `out` is set by the key `result`, or else by the key `acc`".into())
            }
            (Some("tmp"), of, Some(count), _) => {
                global(Role::Tmp, of.unwrap_or(TypeName::Acc), count)
            }
            (Some("index"), Some(of), Some(count), _) if of.is_integer() => {
                global(Role::Index, of, count)
            }
            (Some("local"), of, Some(Count::Cells(count)), true) => {
                Ok(Self::Local { of: of.unwrap_or(TypeName::Acc), count })
            }
            (Some("offsets"), Some(of), None, _) if of.is_integer() => Ok(Self::Offsets(of)),
            (Some("null"), None, None, _) => Ok(Self::Null),
            (Some("weight"), of, None, _) if of.is_none_or(TypeName::may_be_float) => {
                Ok(Self::Weight(of.unwrap_or(TypeName::Input)))
            }
            (Some("bias"), of, None, _) if of.is_none_or(TypeName::may_be_float) => {
                Ok(Self::Bias(of.unwrap_or(TypeName::Input)))
            }
            (Some("label"), Some(of), None, _) if of.is_integer() => Ok(Self::Label(of)),
            (Some(word), ..) => {
                Err(format!("`{word}` is written like `{}`", form.map_or("", |form| form.1)))
            }
            (None, of, count, _) => match (Number::parse(word, params), of, count) {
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
                        FORMS.iter().map(|form| form.0).chain(["identity", "start", "size:u32"]);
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

    /// Whether the kernel leaves results here. `inout[0]` is input that it may overwrite.
    pub fn has_values(&self) -> bool {
        matches!(self, Self::InOut(count) if *count != Count::Cells(Expr::Number(0)))
            || self.role() == Some(Role::Out)
    }

    /// The cells of the values or the positions that the kernel leaves here.
    pub fn results(&mut self) -> Option<&mut Count> {
        let wanted = self.has_values() || self.role() == Some(Role::Index);
        match self {
            Self::InOut(count) | Self::Global { count, .. } if wanted => Some(count),
            _ => None,
        }
    }

    /// The name by which a `reference` is given it, unless the target file gives it another.
    pub fn usual_name(&self) -> Option<&'static str> {
        match self {
            Self::In | Self::InOut(_) => Some("y"),
            Self::Weight(_) => Some("weight"),
            Self::Bias(_) => Some("bias"),
            Self::Label(_) => Some("label"),
            _ => None,
        }
    }

    /// The type in which the kernel is told `eps` here, if it is.
    pub fn eps(&self) -> Option<TypeName> {
        match self {
            Self::Scalar(of, Number::Eps) => Some(*of),
            Self::Struct(fields) => {
                fields.iter().find(|field| field.1 == Number::Eps).map(|field| field.0)
            }
            Self::Array(of, numbers) => numbers.contains(&Number::Eps).then_some(*of),
            _ => None,
        }
    }

    /// The values that the kernel receives.
    pub fn numbers(&self) -> Vec<&Number> {
        match self {
            Self::Scalar(_, number) | Self::Global { initial: Some(number), .. } => vec![number],
            Self::Struct(fields) => fields.iter().map(|field| &field.1).collect(),
            Self::Array(_, numbers) => numbers.iter().collect(),
            _ => Vec::new(),
        }
    }

    /// The expressions whose values the kernel receives as scalars, fields or entries.
    pub fn told(&self) -> impl Iterator<Item = &Expr> {
        let numbers = if self.role().is_some() { Vec::new() } else { self.numbers() };
        numbers
            .into_iter()
            .filter_map(|number| if let Number::Expr(expr) = number { Some(expr) } else { None })
    }

    pub fn count(&self) -> Option<&Expr> {
        match self {
            Self::InOut(count) | Self::Global { count, .. } => count.expr(),
            Self::Local { count, .. } => Some(count),
            _ => None,
        }
    }
}
