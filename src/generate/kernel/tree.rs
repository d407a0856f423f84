//! The statements of a generated kernel, and their text.

use std::fmt::Write;

#[derive(Clone, Copy, PartialEq)]
pub enum LoopForm {
    For,
    While,
    /// `do` and `while`, behind an `if`.
    Do,
    /// `for (;;)` with a `break`.
    Endless,
    Goto,
}

pub const LOOP_FORMS: [LoopForm; 5] =
    [LoopForm::For, LoopForm::While, LoopForm::Do, LoopForm::Endless, LoopForm::Goto];

#[derive(Clone)]
pub enum Statement {
    /// Text without its semicolon.
    Plain(String),
    /// A condition, and the statements for when it holds and when it does not.
    If(String, Block, Block),
    /// What starts, tests and steps a loop, and its body.
    Loop(LoopForm, [String; 3], Block),
    /// The text before a block's opening brace and after its closing one.
    Braced(String, Block, &'static str),
}

pub type Block = Vec<Statement>;

pub fn plain(text: impl Into<String>) -> Statement {
    Statement::Plain(text.into())
}

pub fn when(condition: impl Into<String>, then: Block) -> Statement {
    Statement::If(condition.into(), then, Vec::new())
}

pub fn braced(head: impl Into<String>, body: Block) -> Statement {
    Statement::Braced(head.into(), body, "")
}

pub struct Printer {
    pub text: String,
    /// What ends a `do` loop that only a `break` leaves.
    forever: &'static str,
    depth: usize,
    labels: usize,
}

impl Printer {
    pub fn new(is_c: bool) -> Self {
        let forever = if is_c { " while (1);" } else { " while (true);" };
        Self { text: String::new(), forever, depth: 0, labels: 0 }
    }

    pub fn line(&mut self, line: &str) {
        let _ = writeln!(self.text, "{}{line}", "  ".repeat(self.depth));
    }

    fn block(&mut self, head: &str, body: &[Statement], tail: &str) {
        self.line(format!("{head} {{").trim_start());
        self.depth += 1;
        body.iter().for_each(|statement| self.print(statement));
        self.depth -= 1;
        self.line(&format!("}}{tail}"));
    }

    /// A head and its body, on one line if that is one plain statement.
    fn headed(&mut self, head: &str, body: &[Statement]) {
        match body {
            [Statement::Plain(only)] => self.line(&format!("{head} {only};")),
            _ => self.block(head, body, ""),
        }
    }

    pub fn print(&mut self, statement: &Statement) {
        match statement {
            Statement::Plain(text) => self.line(&format!("{text};")),
            Statement::Braced(head, body, tail) => self.block(head, body, tail),
            Statement::If(condition, then, otherwise) => {
                self.headed(&format!("if ({condition})"), then);
                if !otherwise.is_empty() {
                    self.headed("else", otherwise);
                }
            }
            Statement::Loop(form, [start, test, step], body) => {
                let stepped = [body.clone(), vec![plain(step)]].concat();
                let turns = match form {
                    LoopForm::For => {
                        return self.headed(&format!("for ({start}; {test}; {step})"), body);
                    }
                    LoopForm::While => vec![braced(format!("while ({test})"), stepped)],
                    LoopForm::Do => {
                        let ended =
                            [stepped, vec![when(format!("!({test})"), vec![plain("break")])]]
                                .concat();
                        vec![when(test, vec![Statement::Braced("do".into(), ended, self.forever)])]
                    }
                    LoopForm::Endless => {
                        let exit = when(format!("!({test})"), vec![plain("break")]);
                        vec![braced("for (;;)", [vec![exit], stepped].concat())]
                    }
                    LoopForm::Goto => {
                        // A statement may be printed twice, and each copy needs a label of its own.
                        self.labels += 1;
                        let (label, back) =
                            (self.labels, plain(format!("goto again{}", self.labels)));
                        vec![braced(
                            format!("again{label}: if ({test})"),
                            [stepped, vec![back]].concat(),
                        )]
                    }
                };
                self.block("", &[vec![plain(start)], turns].concat(), "");
            }
        }
    }
}
