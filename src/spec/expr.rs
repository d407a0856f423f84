//! Integer expressions over a case's shape, as target files write them.

use std::borrow::Cow;

use super::suggest;
use crate::model::shape::{Dim, Shape};

/// Limits that keep parsing and evaluation off the end of the stack.
pub const LONGEST: usize = 1000;
pub const DEEPEST: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Var {
    Dim(Dim),
    Groups,
    Offset,
    ComputeUnits,
    LocalMemory,
    /// The target's parameter with this number.
    Param(usize),
}

impl Var {
    pub const SIZE: Self = Self::Dim(Dim::Size);
    pub const WG: Self = Self::Dim(Dim::Wg);

    /// Whether only targets with lines or padding use it. A parameter may take the name of such a one.
    pub fn is_of_lines(self) -> bool {
        matches!(self, Self::Dim(dim) if dim > Dim::Wg)
    }
}

pub const VARIABLES: [(&str, Var); 11] = [
    ("size", Var::SIZE),
    ("wg", Var::WG),
    ("rows", Var::Dim(Dim::Rows)),
    ("inner", Var::Dim(Dim::Inner)),
    ("step", Var::Dim(Dim::Step)),
    ("pitch", Var::Dim(Dim::Pitch)),
    ("pitch2", Var::Dim(Dim::Pitch2)),
    ("groups", Var::Groups),
    ("offset", Var::Offset),
    ("compute_units", Var::ComputeUnits),
    ("local_memory", Var::LocalMemory),
];

/// What an expression may name beside the [`VARIABLES`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Names<'a> {
    pub params: &'a [String],
    /// With any of these, the dimensions of the preset shapes have no names.
    pub dims: &'a [&'static str],
    pub lets: &'a [(String, Expr)],
}

impl<'a> Names<'a> {
    pub fn of_params(params: &'a [String]) -> Self {
        Self { params, ..Self::default() }
    }

    /// Each name and what it stands for. The first of two equal names counts.
    pub fn all(self) -> impl Iterator<Item = (&'a str, Cow<'a, Expr>)> {
        let params = self.params.iter().enumerate().map(|(n, name)| (name.as_str(), Var::Param(n)));
        let dims = self.dims.iter().map(|&name| (name, Var::Dim(Dim::Named(name))));
        let is_preset = |var: Var| var == Var::SIZE || var.is_of_lines();
        let usual =
            VARIABLES.into_iter().filter(move |it| self.dims.is_empty() || !is_preset(it.1));
        let owned = |(name, var)| (name, Cow::Owned(Expr::Var(var)));
        let lets = self.lets.iter().map(|(name, expr)| (name.as_str(), Cow::Borrowed(expr)));
        params.chain(dims).map(owned).chain(lets).chain(usual.map(owned))
    }
}

/// The values of the variables.
#[derive(Clone, Copy, Debug)]
pub struct Values<'a> {
    pub shape: Shape,
    pub groups: u64,
    pub offset: u64,
    pub compute_units: u64,
    pub local_memory: u64,
    pub params: &'a [(&'static str, i64)],
}

impl Values<'_> {
    /// The dimensions of a shape, and nothing else.
    pub fn of(shape: &Shape) -> Self {
        Self { shape: *shape, groups: 0, offset: 0, compute_units: 0, local_memory: 0, params: &[] }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Or,
    And,
    Eq,
    Ne,
    Le,
    Ge,
    Lt,
    Gt,
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    Pow,
    Cdiv,
    Min,
    Max,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expr {
    Number(i64),
    Var(Var),
    Pow2(Box<Expr>),
    NextPow2(Box<Expr>),
    Binary(Op, Box<[Expr; 2]>),
}

fn binary(op: Op, left: Expr, right: Expr) -> Expr {
    Expr::Binary(op, Box::new([left, right]))
}

fn floor_div(a: i64, b: i64) -> Option<i64> {
    Some(a.checked_div(b)? - i64::from(a % b != 0 && (a < 0) != (b < 0)))
}

impl Expr {
    pub fn parse(text: &str, names: Names) -> Result<Self, String> {
        if text.len() > LONGEST {
            return Err(format!("an expression may have at most {LONGEST} characters"));
        }
        let mut parser = Parser { rest: text.trim_start(), names, depth: 0 };
        let expr = parser.or()?;
        match parser.rest {
            "" if expr.leaves().len() > LONGEST => {
                Err("with its `let` names written out, this expression is too long".into())
            }
            "" => Ok(expr),
            rest if rest.starts_with('=') => Err("write `==` to compare".into()),
            rest => Err(format!("expected an operator before `{rest}`")),
        }
    }

    /// The value, unless it overflows or divides by zero.
    pub fn eval(&self, values: &Values) -> Option<i64> {
        let (op, [left, right]) = match self {
            Self::Number(number) => return Some(*number),
            Self::Var(var) => {
                let value = match *var {
                    Var::Dim(dim) => values.shape.get(dim),
                    Var::Groups => values.groups,
                    Var::Offset => values.offset,
                    Var::ComputeUnits => values.compute_units,
                    Var::LocalMemory => values.local_memory,
                    Var::Param(number) => return Some(values.params.get(number)?.1),
                };
                return value.try_into().ok();
            }
            Self::Pow2(x) => return Some((x.eval(values)?.max(0) as u64).is_power_of_two().into()),
            Self::NextPow2(x) => {
                return (x.eval(values)?.max(1) as u64).next_power_of_two().try_into().ok();
            }
            Self::Binary(op, operands) => (op, &**operands),
        };
        let a = left.eval(values)?;
        let b = || right.eval(values);
        match op {
            Op::Or => Some((a != 0 || b()? != 0).into()),
            Op::And => Some((a != 0 && b()? != 0).into()),
            Op::Eq => Some((a == b()?).into()),
            Op::Ne => Some((a != b()?).into()),
            Op::Le => Some((a <= b()?).into()),
            Op::Ge => Some((a >= b()?).into()),
            Op::Lt => Some((a < b()?).into()),
            Op::Gt => Some((a > b()?).into()),
            Op::Add => a.checked_add(b()?),
            Op::Sub => a.checked_sub(b()?),
            Op::Mul => a.checked_mul(b()?),
            Op::Div => floor_div(a, b()?),
            Op::Rem => b().and_then(|b| a.checked_sub(floor_div(a, b)?.checked_mul(b)?)),
            Op::Pow => a.checked_pow(b()?.try_into().ok()?),
            Op::Cdiv => floor_div(a.checked_neg()?, b()?)?.checked_neg(),
            Op::Min => Some(a.min(b()?)),
            Op::Max => Some(a.max(b()?)),
        }
    }

    /// The value, if there is one and it is not negative.
    pub fn count(&self, values: &Values) -> Option<u64> {
        self.eval(values)?.try_into().ok()
    }

    pub fn holds(&self, values: &Values) -> bool {
        self.eval(values).is_some_and(|value| value != 0)
    }

    /// The variables and numbers, from left to right.
    pub fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::Number(_) | Self::Var(_) => vec![self],
            Self::Pow2(x) | Self::NextPow2(x) => x.leaves(),
            Self::Binary(_, operands) => operands.iter().flat_map(Self::leaves).collect(),
        }
    }

    pub fn uses(&self, var: Var) -> bool {
        self.leaves().contains(&&Self::Var(var))
    }
}

/// Reads a count such as `250` or `2^24+1`.
pub fn number(text: &str) -> Result<u64, String> {
    let expr = Expr::parse(text, Names::default())
        .ok()
        .filter(|expr| !VARIABLES.iter().any(|v| expr.uses(v.1)));
    expr.and_then(|expr| expr.count(&Values::of(&Shape::new(0, 0))))
        .ok_or_else(|| format!("`{}` is not a whole number such as 250 or 2^24+1", text.trim()))
}

struct Parser<'a> {
    rest: &'a str,
    names: Names<'a>,
    depth: usize,
}

type Parsed = Result<Expr, String>;

fn in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

impl Parser<'_> {
    fn eat(&mut self, token: &str) -> bool {
        let Some(after) = self.rest.strip_prefix(token) else { return false };
        let cuts_a_word = token.ends_with(in_word) && after.starts_with(in_word);
        if !cuts_a_word {
            self.rest = after.trim_start();
        }
        !cuts_a_word
    }

    fn operator(&mut self, table: &[(&str, Op)]) -> Option<Op> {
        table.iter().find(|(token, _)| self.eat(token)).map(|entry| entry.1)
    }

    fn chain(&mut self, table: &[(&str, Op)], operand: fn(&mut Self) -> Parsed) -> Parsed {
        let mut left = operand(self)?;
        while let Some(op) = self.operator(table) {
            left = binary(op, left, operand(self)?);
        }
        Ok(left)
    }

    fn nested(&mut self, inner: fn(&mut Self) -> Parsed) -> Parsed {
        self.depth += 1;
        if self.depth > DEEPEST {
            return Err(format!("an expression may nest at most {DEEPEST} deep"));
        }
        let expr = inner(self);
        self.depth -= 1;
        expr
    }

    fn or(&mut self) -> Parsed {
        self.chain(&[("or", Op::Or), ("||", Op::Or)], Self::and)
    }

    fn and(&mut self) -> Parsed {
        self.chain(&[("and", Op::And), ("&&", Op::And)], Self::not)
    }

    fn not(&mut self) -> Parsed {
        if self.eat("not") || self.eat("!") {
            return Ok(binary(Op::Eq, self.nested(Self::not)?, Expr::Number(0)));
        }
        self.comparison()
    }

    /// `a < b < c` means what it does in mathematics.
    fn comparison(&mut self) -> Parsed {
        use Op::{Eq, Ge, Gt, Le, Lt, Ne};
        let table = [("==", Eq), ("!=", Ne), ("<=", Le), (">=", Ge), ("<", Lt), (">", Gt)];
        let left = self.sum()?;
        let Some(op) = self.operator(&table) else { return Ok(left) };
        let before_middle = self.rest;
        let middle = self.sum()?;
        let Some(next) = self.operator(&table) else { return Ok(binary(op, left, middle)) };
        // The middle term is copied, so nested chains would grow exponentially.
        if before_middle[..before_middle.len() - self.rest.len()].matches(['<', '>', '=']).count()
            > 2
        {
            return Err("join these comparisons with `and`".into());
        }
        let right = self.sum()?;
        Ok(binary(Op::And, binary(op, left, middle.clone()), binary(next, middle, right)))
    }

    fn sum(&mut self) -> Parsed {
        self.chain(&[("+", Op::Add), ("-", Op::Sub)], Self::product)
    }

    fn product(&mut self) -> Parsed {
        self.chain(&[("*", Op::Mul), ("//", Op::Div), ("/", Op::Div), ("%", Op::Rem)], Self::power)
    }

    fn power(&mut self) -> Parsed {
        if self.eat("-") {
            return Ok(binary(Op::Sub, Expr::Number(0), self.nested(Self::power)?));
        }
        let base = self.atom()?;
        if self.eat("^") || self.eat("**") {
            return Ok(binary(Op::Pow, base, self.nested(Self::power)?));
        }
        Ok(base)
    }

    fn close(&mut self) -> Result<(), String> {
        if self.eat(")") { Ok(()) } else { Err("a `(` is not closed".into()) }
    }

    fn atom(&mut self) -> Parsed {
        if self.eat("(") {
            let inner = self.nested(Self::or)?;
            return self.close().map(|()| inner);
        }
        let (word, after) =
            self.rest.split_at(self.rest.find(|c| !in_word(c)).unwrap_or(self.rest.len()));
        if word.is_empty() {
            return Err(match after {
                "" => "the expression ends too early".into(),
                _ => format!("expected a number or a name at `{after}`"),
            });
        }
        self.rest = after.trim_start();
        if word.starts_with(|c: char| c.is_ascii_digit()) {
            let digits = word.replace('_', "");
            let number = match digits.strip_prefix("0x") {
                Some(hex) => i64::from_str_radix(hex, 16),
                None => digits.parse(),
            };
            return number
                .map(Expr::Number)
                .map_err(|_| format!("`{word}` is not a number below 2^63"));
        }
        if self.eat("(") {
            return self.call(word);
        }
        match self.names.all().find(|known| known.0 == word) {
            Some((_, expr)) => Ok(expr.into_owned()),
            None => {
                let hint = suggest(word, self.names.all().map(|known| known.0));
                Err(format!("`{word}` is not a variable; {hint}"))
            }
        }
    }

    fn call(&mut self, name: &str) -> Parsed {
        let mut args = vec![self.nested(Self::or)?];
        while self.eat(",") {
            args.push(self.nested(Self::or)?);
        }
        self.close()?;
        let fold = |op, args: Vec<Expr>| args.into_iter().reduce(|a, b| binary(op, a, b));
        let expr = match (name, args.len()) {
            ("pow2", 1) => args.pop().map(|x| Expr::Pow2(x.into())),
            ("next_pow2", 1) => args.pop().map(|x| Expr::NextPow2(x.into())),
            ("cdiv", 2) => fold(Op::Cdiv, args),
            ("min", 2..) => fold(Op::Min, args),
            ("max", 2..) => fold(Op::Max, args),
            ("pow2" | "next_pow2", _) => return Err(format!("`{name}` takes one argument")),
            ("cdiv" | "min" | "max", _) => return Err(format!("`{name}` takes two arguments")),
            _ => None,
        };
        let functions = ["cdiv", "min", "max", "pow2", "next_pow2"];
        expr.ok_or_else(|| format!("`{name}` is not a function; {}", suggest(name, functions)))
    }
}
