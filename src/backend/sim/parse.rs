//! Reads the text of PTX into variables and functions, whatever their instructions mean.

use std::sync::LazyLock;

use foldhash::HashMap;
use regex::Regex;

#[derive(Clone, Debug)]
pub enum Operand<'a> {
    /// A register, a variable, a label or a number, and what is added to it.
    Word(&'a str, i64),
    Negated(Box<Self>),
    Not(Box<Self>),
    Address(Box<Self>),
    /// What stands in braces or in parentheses.
    List(Vec<Self>),
    /// A destination and a predicate, as in `%r1|%p1`.
    Pair(Box<[Self; 2]>),
}

#[derive(Debug)]
pub struct Variable<'a> {
    /// Such as `.shared` or `.reg`.
    pub space: &'a str,
    pub name: &'a str,
    /// Such as `b8`.
    pub element: &'a str,
    pub align: u64,
    /// Its elements, or the registers that `name<count>` declares. An array of no stated length has none.
    pub count: Option<u64>,
    pub is_numbered: bool,
    pub values: Vec<Operand<'a>>,
}

/// A file's number, a line and a column.
pub type Place = [u32; 3];

#[derive(Debug)]
pub struct Instruction<'a> {
    pub guard: Option<Operand<'a>>,
    pub opcode: &'a str,
    pub operands: Vec<Operand<'a>>,
    /// Its line in the PTX.
    pub line: usize,
}

#[derive(Debug)]
pub enum Statement<'a> {
    Block(Vec<Self>),
    Label(&'a str),
    /// The labels that `brx.idx` chooses among.
    Targets(&'a str, Vec<Operand<'a>>),
    Variable(Variable<'a>),
    /// Where the next instructions come from, and where that was inlined.
    Source(Place, Option<Place>),
    Instruction(Instruction<'a>),
}

#[derive(Debug, Default)]
pub struct Function<'a> {
    pub results: Vec<Variable<'a>>,
    pub parameters: Vec<Variable<'a>>,
    /// Directives such as `.maxntid`, with their numbers.
    pub directives: Vec<(&'a str, Vec<u64>)>,
    pub body: Option<Vec<Statement<'a>>>,
}

#[derive(Default)]
pub struct Module<'a> {
    pub variables: HashMap<&'a str, Variable<'a>>,
    pub functions: HashMap<&'a str, Function<'a>>,
    pub files: HashMap<u32, &'a str>,
}

const SPACES: [&str; 6] = [".reg", ".param", ".local", ".shared", ".global", ".const"];

pub fn integer(word: &str) -> Option<u64> {
    let word = word.trim_end_matches('U');
    match word.get(..2) {
        Some("0x" | "0X") => u64::from_str_radix(&word[2..], 16).ok(),
        Some("0b" | "0B") => u64::from_str_radix(&word[2..], 2).ok(),
        Some(_) if word.starts_with('0') => u64::from_str_radix(word, 8).ok(),
        _ => word.parse().ok(),
    }
}

struct Parser<'a> {
    /// Each token and its line, the last first.
    tokens: Vec<(&'a str, usize)>,
    line: usize,
}

type Parsed<T> = Result<T, String>;

impl<'a> Parser<'a> {
    fn peek(&self) -> &'a str {
        self.tokens.last().map_or("", |token| token.0)
    }

    fn next(&mut self) -> Parsed<&'a str> {
        let (token, line) = self.tokens.pop().ok_or("it ends too soon")?;
        self.line = line;
        Ok(token)
    }

    fn take(&mut self, token: &str) -> bool {
        self.peek() == token && self.next().is_ok()
    }

    fn expect(&mut self, token: &str) -> Parsed<()> {
        let found = self.next()?;
        if found == token { Ok(()) } else { Err(format!("`{found}` stands in place of `{token}`")) }
    }

    fn number(&mut self) -> Parsed<u64> {
        let word = self.next()?;
        integer(word).ok_or_else(|| format!("`{word}` is not a number"))
    }

    fn rest_of_line(&mut self) -> Vec<&'a str> {
        let line = self.line;
        std::iter::from_fn(|| self.tokens.pop_if(|token| token.1 == line)).map(|it| it.0).collect()
    }

    fn list<T>(&mut self, end: &str, item: fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.take(end) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn operand(&mut self) -> Parsed<Operand<'a>> {
        let first = match self.next()? {
            "-" => Operand::Negated(self.operand()?.into()),
            "!" => Operand::Not(self.operand()?.into()),
            "{" => Operand::List(self.list("}", Self::operand)?),
            "(" => Operand::List(self.list(")", Self::operand)?),
            "[" => Operand::Address(
                self.list("]", Self::operand)?
                    .into_iter()
                    .next()
                    .ok_or("an address is empty")?
                    .into(),
            ),
            word if word.len() == 1
                && !word.starts_with(|c: char| c.is_alphanumeric() || c == '_') =>
            {
                return Err(format!("`{word}` is not an operand"));
            }
            mut word => {
                if word == "generic" && self.take("(") {
                    word = self.next()?;
                    self.expect(")")?;
                }
                let mut offset = 0i64;
                while let sign @ ("+" | "-") = self.peek() {
                    self.next()?;
                    let is_negative = (sign == "-") != self.take("-");
                    let term = self.number()? as i64;
                    offset =
                        offset.wrapping_add(if is_negative { term.wrapping_neg() } else { term });
                }
                Operand::Word(word, offset)
            }
        };
        Ok(if self.take("|") { Operand::Pair([first, self.operand()?].into()) } else { first })
    }

    /// The words of a declaration before its name.
    fn kind(&mut self) -> Parsed<(&'a str, &'a str, u64)> {
        let (space, mut element, mut align) = (self.next()?, "", 0);
        while self.peek().starts_with('.') {
            match self.next()? {
                ".align" => align = self.number()?,
                ".attribute" => drop(self.operand()?),
                word if element.is_empty() => element = &word[1..],
                _ => {}
            }
        }
        Ok((space, element, align))
    }

    fn variable(
        &mut self,
        (space, element, align): (&'a str, &'a str, u64),
    ) -> Parsed<Variable<'a>> {
        let (name, mut count) = (self.next()?, Some(1));
        let is_numbered = self.take("<");
        if is_numbered {
            count = Some(self.number()?);
            self.expect(">")?;
        }
        while self.take("[") {
            let length = self.list("]", Self::number)?.pop();
            count = count.zip(length).map(|(a, b)| a.saturating_mul(b));
        }
        let values = match self.take("=").then(|| self.operand()).transpose()? {
            Some(Operand::List(values)) => values,
            other => other.into_iter().collect(),
        };
        Ok(Variable { space, name, element, align, count, is_numbered, values })
    }

    fn declarations(&mut self) -> Parsed<Vec<Variable<'a>>> {
        let kind = self.kind()?;
        let mut all = vec![self.variable(kind)?];
        while self.take(",") {
            all.push(self.variable(kind)?);
        }
        self.expect(";").map(|()| all)
    }

    fn block(&mut self) -> Parsed<Vec<Statement<'a>>> {
        let mut all = Vec::new();
        while !self.take("}") {
            if SPACES.contains(&self.peek()) {
                all.extend(self.declarations()?.into_iter().map(Statement::Variable));
                continue;
            }
            match self.next()? {
                ";" => {}
                "{" => all.push(Statement::Block(self.block()?)),
                ".loc" => {
                    let words = self.rest_of_line();
                    let place = |words: &[&str]| {
                        words
                            .first_chunk()
                            .map(|it: &[_; 3]| it.map(|word| word.parse().unwrap_or(0)))
                    };
                    let outer = words
                        .iter()
                        .position(|&word| word == "inlined_at")
                        .and_then(|at| place(&words[at + 1..]));
                    all.extend(place(&words).map(|own| Statement::Source(own, outer)));
                }
                name if self.take(":") => all.push(match self.take(".branchtargets") {
                    true => Statement::Targets(name, self.list(";", Self::operand)?),
                    false => Statement::Label(name),
                }),
                ".pragma" | ".callprototype" | ".calltargets" => while self.next()? != ";" {},
                first => {
                    let guard = (first == "@").then(|| self.operand()).transpose()?;
                    let (opcode, line) =
                        (if guard.is_some() { self.next()? } else { first }, self.line);
                    let operands = self.list(";", Self::operand)?;
                    all.push(Statement::Instruction(Instruction { guard, opcode, operands, line }));
                }
            }
        }
        Ok(all)
    }

    fn parameters(&mut self) -> Parsed<Vec<Variable<'a>>> {
        match self.take("(") {
            true => self.list(")", |this| this.kind().and_then(|kind| this.variable(kind))),
            false => Ok(Vec::new()),
        }
    }

    fn function(&mut self) -> Parsed<(&'a str, Function<'a>)> {
        let (results, name, parameters) = (self.parameters()?, self.next()?, self.parameters()?);
        let mut directives = Vec::<(_, Vec<_>)>::new();
        let body = loop {
            match self.next()? {
                ";" if directives.last().is_none_or(|it| it.0 != ".pragma") => break None,
                "{" => break Some(self.block()?),
                word if word.starts_with('.') => directives.push((word, Vec::new())),
                word => directives.last_mut().into_iter().for_each(|it| it.1.extend(integer(word))),
            }
        };
        Ok((name, Function { results, parameters, directives, body }))
    }

    fn module(&mut self) -> Parsed<Module<'a>> {
        let mut module = Module::default();
        while !self.tokens.is_empty() {
            if SPACES.contains(&self.peek()) {
                module.variables.extend(self.declarations()?.into_iter().map(|it| (it.name, it)));
                continue;
            }
            match self.next()? {
                ".visible" | ".extern" | ".weak" | ".common" => {}
                ".version" | ".target" | ".address_size" | ".pragma" | ".alias" => {
                    drop(self.rest_of_line())
                }
                ".file" => {
                    module.files.insert(self.number()? as u32, self.next()?.trim_matches('"'));
                    self.rest_of_line();
                }
                ".section" => while self.next()? != "}" {},
                ".entry" | ".func" => {
                    let (name, function) = self.function()?;
                    if function.body.is_some() || !module.functions.contains_key(name) {
                        module.functions.insert(name, function);
                    }
                }
                word => return Err(format!("`{word}` starts no declaration")),
            }
        }
        Ok(module)
    }
}

/// The error names the line.
pub fn parse(text: &str) -> Parsed<Module<'_>> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"//.*|/\*(?s:.*?)\*/|"[^"\n]*"|[0-9]+\.[0-9]*(?:[eE][-+]?[0-9]+)?|(?:[[:word:]$%.]|::)+|\n|[!-~]"#)
            .expect("a valid pattern")
    });
    let (mut tokens, mut line) = (Vec::new(), 1);
    for token in TOKEN.find_iter(text).map(|found| found.as_str()) {
        match token.as_bytes() {
            [b'\n'] | [b'/', b'/' | b'*', ..] => line += token.matches('\n').count(),
            _ => tokens.push((token, line)),
        }
    }
    tokens.reverse();
    let mut parser = Parser { tokens, line: 1 };
    parser.module().map_err(|problem| {
        let own = text.lines().nth(parser.line - 1).unwrap_or_default().trim();
        format!("line {} of the PTX, `{own:.120}`, cannot be read: {problem}", parser.line)
    })
}
