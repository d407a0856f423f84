//! Reads what a target names itself: its dimensions, its `let`, and tensors such as `T[rows, n]`.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::argument::entries;
use super::expr::{Expr, Names, VARIABLES, Var, number};
use super::list::List;
use super::signature::{Dims, Fill, Number, Tensor, TypeName, Usage};
use super::suggest;
use super::table::{Checked, Item, Table};
use crate::model::named::{MAX_DIMS, intern};
use crate::model::plan::Holds;
use crate::model::shape::Dim;

pub const KEYS: [&str; 3] = ["dims", "let", "example"];

const MAX_RANK: usize = 8;
const MAX_LETS: usize = 32;
const EXAMPLE: &str = "a tensor is written like `T[rows, n]` or `i64[rows] in 0..n-1`";

/// A word, and the bracket after it if it is a function's.
static WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\b([A-Za-z_]\w*)(\s*\()?").expect("a valid pattern"));

#[derive(Clone, Debug)]
pub struct NamedDim {
    pub name: &'static str,
    /// The values that it may take, if not every one from 1 on.
    pub values: Option<List>,
    /// Its value in a case that is known to suit the reference.
    pub example: Option<u64>,
}

/// The names that a target file declares.
#[derive(Debug, Default)]
pub struct Declared {
    pub dims: Vec<NamedDim>,
    params: Vec<String>,
    dim_names: Vec<&'static str>,
    lets: Vec<(String, Expr)>,
}

pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(|c| c == '_' || c.is_ascii_alphanumeric())
}

/// Whether a target names its dimensions, in place of having a `shape`.
pub fn has_dims(table: &Table) -> bool {
    table.get("dims").or(table.get("inputs")).is_some()
}

pub fn table_of<'a>(
    table: &Table<'a>,
    key: &str,
    example: &str,
) -> Checked<Vec<(&'a str, Item<'a>)>> {
    let Some(item) = table.get(key) else { return Ok(Vec::new()) };
    let table = item.table().ok_or_else(|| item.error(format!("write {key} = {{ {example} }}")))?;
    Ok(table.entries_in_order())
}

impl Declared {
    pub fn read(table: &Table, params: &[(&'static str, Vec<i64>)]) -> Checked<Self> {
        let params = params.iter().map(|param| param.0.into()).collect();
        let mut own = Self { params, ..Self::default() };
        let lets = table_of(table, "let", "blocks = \"cdiv(size, wg)\"")?;
        if let Some((_, item)) = lets.get(MAX_LETS) {
            return Err(item.error(format!("`let` may have at most {MAX_LETS} names")));
        }
        // A function's inputs declare their dimensions by using them.
        for (_, item) in table_of(table, "inputs", "x = \"T[rows, n]\"")? {
            let text = item.string().unwrap_or_default();
            let axes = text.split_once('[').map_or("", |it| it.1.split(']').next().unwrap_or(""));
            for word in WORD.captures_iter(axes).filter(|word| word.get(2).is_none()) {
                let name = &word[1];
                if !own.is_taken(name) && lets.iter().all(|it| it.0 != name) {
                    own.add_dim(name).map_err(|message| item.error(message))?;
                }
            }
        }
        let is_closed = !own.dims.is_empty() && lets.is_empty();
        for item in table.get("dims").map(Item::list).unwrap_or_default() {
            item.parse(|text| own.read_dim(text, is_closed))?;
        }
        if has_dims(table) && own.dims.is_empty() {
            let item = table.get("dims").or(table.get("inputs")).expect("it has one of them");
            return Err(
                item.error("name at least one dimension, as in \"T[n]\"; n=3 in `dims` fixes it")
            );
        }
        for (name, item) in table_of(table, "example", "rows = 4, n = 16")? {
            let unknown = format!("`{name}` is not a dimension; {}", suggest(name, &own.dim_names));
            let dim = own.dims.iter_mut().find(|dim| dim.name == name);
            dim.ok_or_else(|| item.error(unknown))?.example = Some(item.parse(number)?);
        }
        for (name, item) in lets {
            own.check_free(name).map_err(|message| item.error(message))?;
            let expr = item.parse(|text| Expr::parse(text, own.names()))?;
            own.lets.push((name.into(), expr));
        }
        Ok(own)
    }

    pub fn names(&self) -> Names<'_> {
        Names { params: &self.params, dims: &self.dim_names, lets: &self.lets }
    }

    fn is_taken(&self, name: &str) -> bool {
        let is_fixed = |var: Var| !matches!(var, Var::Dim(dim) if dim != Dim::Wg);
        ["and", "or", "not"].contains(&name)
            || VARIABLES.iter().any(|var| var.0 == name && is_fixed(var.1))
            || self.params.iter().any(|param| param == name)
            || self.dim_names.contains(&name)
    }

    fn check_free(&self, name: &str) -> Result<(), String> {
        match name {
            _ if !is_name(name) => {
                Err(format!("`{name}` is not a name of letters, digits and `_`"))
            }
            _ if self.is_taken(name) => {
                Err(format!("`{name}` has a meaning already; choose another name"))
            }
            _ => Ok(()),
        }
    }

    fn add_dim(&mut self, name: &str) -> Result<(), String> {
        self.check_free(name)?;
        if self.dims.len() == MAX_DIMS {
            return Err(format!(
                "at most {MAX_DIMS} dimensions can be named; write the others as numbers"
            ));
        }
        self.dim_names.push(intern(name));
        self.dims.push(NamedDim { name: intern(name), values: None, example: None });
        Ok(())
    }

    /// Reads `n` or `n=1..8192`. Where the inputs have declared all dimensions, another is a slip.
    fn read_dim(&mut self, text: &str, is_closed: bool) -> Result<(), String> {
        let (name, values) = text.split_once('=').map_or((text, None), |it| (it.0, Some(it.1)));
        let name = name.trim();
        match self.dim_names.contains(&name) {
            true => {}
            false if is_closed => {
                return Err(format!(
                    "no input has the dimension `{name}`; {}",
                    suggest(name, &self.dim_names)
                ));
            }
            false => self.add_dim(name)?,
        }
        let dim = self.dims.iter_mut().find(|dim| dim.name == name).expect("it was added");
        dim.values = values.map(str::parse).transpose()?;
        Ok(())
    }
}

fn parse_range(text: &str, of: TypeName, names: Names) -> Result<[Number; 2], String> {
    let (low, high) = text.split_once("..").unwrap_or((text, text));
    let is_integer = matches!(of, TypeName::Fixed(element) if !element.scalar.is_float());
    let end = |text: &str| match Number::parse(text, names)? {
        number @ Number::Expr(_) => Ok(number),
        Number::Fraction(value) if !value.is_nan() && !is_integer => Ok(Number::Fraction(value)),
        _ => Err(format!("`{}` cannot be an end of this range", text.trim())),
    };
    match [low, high].map(|end| end.trim().parse::<f64>()) {
        [Ok(low), Ok(high)] if low > high => Err(format!("the range `{text}` runs backwards")),
        _ => Ok([end(low)?, end(high.trim_start_matches('='))?]),
    }
}

/// Reads a description such as `i64[rows] in 0..n-1, -100`, or for an output `f32[n]=0`.
pub fn tensor(
    name: &'static str,
    usage: Usage,
    text: &str,
    names: Names,
) -> Result<Tensor, String> {
    let (of, rest) = text.split_once('[').ok_or(EXAMPLE)?;
    let (axes, tail) = rest.split_once(']').ok_or("a `[` is not closed")?;
    let element = TypeName::parse(of)?;
    if matches!(element, TypeName::Fixed(element) if element.lanes > 1) {
        return Err("write a vector's components as one more dimension, as in `f32[n, 4]`".into());
    }
    let axes = if axes.trim().is_empty() { Vec::new() } else { entries(axes)? };
    if axes.len() > MAX_RANK {
        return Err(format!("a tensor has at most {MAX_RANK} dimensions"));
    }
    let axes = axes.into_iter().map(|axis| Expr::parse(axis, names)).try_collect()?;
    let (tail, is_output) = (tail.trim(), matches!(usage, Usage::Write(_)));
    let fill = match (tail.strip_prefix("in"), tail.strip_prefix('='), is_output) {
        (.., true) if tail.is_empty() => Fill::Poison,
        (_, Some(number), true) => Fill::Value(Number::parse(number, names)?),
        (.., true) => return Err(format!("expected `=0` in place of `{tail}`")),
        _ if tail.is_empty() => Fill::Drawn(Vec::new()),
        (Some(ranges), ..) if !ranges.trim().is_empty() => {
            let ranges = entries(ranges)?.into_iter();
            Fill::Drawn(ranges.map(|range| parse_range(range, element, names)).try_collect()?)
        }
        _ => return Err(format!("expected a range, as in `in 0..n-1`, in place of `{tail}`")),
    };
    let word = if is_output { "out" } else { "in" };
    Ok(Tensor { name, fill, ..Tensor::written(word, usage, element, Dims::Axes(axes)) })
}

/// Reads an entry of `args`, if it is an input or an output.
pub fn argument(
    name: Option<&'static str>,
    text: &str,
    names: Names,
) -> Result<Option<Tensor>, String> {
    let (word, rest) = text.split_at(text.find([':', '[']).unwrap_or(text.len()));
    let word = word.trim().to_lowercase();
    let (usage, usual) = match &*word {
        "in" => (Usage::Read, "x"),
        "inout" => (Usage::Consume, "x"),
        "out" => (Usage::Write(Holds::Named), "out"),
        "index" | "offsets" | "weight" | "bias" | "label" if names.all().all(|it| it.0 != word) => {
            return Err(format!("with `dims`, this is an ordinary tensor, as in `{word}=in:T[n]`"));
        }
        _ => return Ok(None),
    };
    let text = match rest.strip_prefix(':') {
        Some(text) => text.into(),
        None if rest.is_empty() => {
            return Err(format!(
                "with `dims`, write its type and shape, as in `{usual}={word}:T[rows, n]`"
            ));
        }
        None => format!("T{rest}"),
    };
    tensor(name.unwrap_or(usual), usage, &text, names).map(Some)
}
