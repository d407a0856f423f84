//! The ways to write one thing: ids, operators, barriers, loops, and uniform or dead code around them.
//!
//! The argument `never` is always 0, which no compiler can know.

use super::choices::Chooser;
use super::syntax::Syntax;
use super::tree::{Block, LOOP_FORMS, LoopForm, Statement, braced, plain, when};
use crate::model::api::Api;
use crate::model::operator::{Fold, Reduction};

/// A kernel that is being written.
pub struct Writer<'a> {
    pub choose: Chooser<'a>,
    pub syntax: &'static Syntax,
    pub reduction: &'a Reduction,
    /// The work-item's number in its group, and the group's size.
    pub lane: &'static str,
    pub width: &'static str,
    pub group: &'static str,
    /// The type of those and of the loops' counters.
    pub index: &'static str,
    /// How two values are joined: by an operator, by `min` or `max`, or by a function of the kernel's own.
    joins: u8,
    /// Which barrier is used: the plain one, one in a function, or one that orders global memory too.
    barrier: u8,
    /// Conditions on the shape that the kernel needs.
    pub require: Vec<&'static str>,
}

impl<'a> Writer<'a> {
    pub fn new(mut choose: Chooser<'a>, api: Api, reduction: &'a Reduction) -> Self {
        let syntax = Syntax::of(api);
        let named = !choose.flag("spelling.ids");
        let index =
            syntax.indexes[usize::from(choose.one_of("spelling.index", syntax.indexes.len()))];
        let [lane, width, group] = (syntax.ids)(index);
        Self {
            lane: if named { "l" } else { lane },
            width: if named { "n" } else { width },
            index,
            joins: choose.among(
                "spelling.join",
                1,
                &[true, reduction.op.direction().is_some(), true],
            ),
            barrier: choose.among("spelling.barrier", 1, &[true, true, syntax.barriers.len() > 1]),
            require: Vec::new(),
            choose,
            syntax,
            reduction,
            group,
        }
    }

    pub fn own_fold(&self) -> Fold {
        self.reduction.op.fold()
    }

    /// A fold that differs from the kernel's own, and suits every type.
    pub fn other_fold(&self) -> Fold {
        if self.own_fold() == Fold::Max { Fold::Min } else { Fold::Max }
    }

    pub fn acc(&self) -> &'static str {
        self.syntax.language.scalar(self.reduction.acc.scalar)
    }

    pub fn identity(&self) -> String {
        self.syntax.language.literal(self.reduction.acc.scalar, self.reduction.identity())
    }

    /// A value in the accumulator's type.
    pub fn cast(&self, value: &str) -> String {
        if self.syntax.is_c {
            format!("({}){value}", self.acc())
        } else {
            format!("{}({value})", self.acc())
        }
    }

    /// The same, for a small number.
    pub fn number(&self, value: &str) -> String {
        if self.syntax.is_c { value.into() } else { self.cast(value) }
    }

    /// The type of a loop's counter that starts from an id.
    pub fn counter(&self) -> &'static str {
        if self.syntax.is_c { "int" } else { self.index }
    }

    /// These statements, under a condition that never holds.
    pub fn never(&self, block: Block) -> Statement {
        when(self.syntax.truth("never"), block)
    }

    /// Declares the lane and the width, if they have names.
    pub fn declare_ids(&self) -> Option<Statement> {
        let [lane, width, _] = (self.syntax.ids)(self.index);
        (self.lane != lane).then(|| plain(format!("{} l = {lane}, n = {width}", self.index)))
    }

    /// The functions that joins and barriers call.
    pub fn functions(&self) -> Block {
        let (function, acc) = (self.syntax.function, self.acc());
        let join = (self.joins == 2).then(|| {
            let body = plain(format!("return {}", operator(self.own_fold(), "a", "b")));
            braced(format!("{function}{acc} op({acc} a, {acc} b)"), vec![body])
        });
        let sync = (self.barrier == 1)
            .then(|| braced(format!("{function}void sync(void)"), vec![self.bare_barrier()]));
        join.into_iter().chain(sync).collect()
    }

    /// Both values must have the accumulator's type.
    pub fn join(&self, op: Fold, a: &str, b: &str) -> String {
        let scalar = self.reduction.acc.scalar;
        match self.joins {
            2 if op == self.own_fold() => format!("op({a}, {b})"),
            1 if scalar.is_float() => {
                format!("{}({a}, {b})", self.syntax.float_affixes.join(&op.to_string()))
            }
            1 if self.syntax.narrow_extremes || scalar.bytes() >= 4 => format!("{op}({a}, {b})"),
            _ => operator(op, a, b),
        }
    }

    /// Joins `value` to `place`.
    pub fn absorb(&self, op: Fold, place: &str, value: &str) -> Statement {
        match op {
            Fold::Add if self.joins == 0 => plain(format!("{place} += {value}")),
            _ => plain(format!("{place} = {}", self.join(op, place, value))),
        }
    }

    fn bare_barrier(&self) -> Statement {
        plain(self.syntax.barriers[usize::from(self.barrier == 2)])
    }

    pub fn barrier(&self) -> Statement {
        if self.barrier == 1 { plain("sync()") } else { self.bare_barrier() }
    }

    /// A loop in any form, perhaps with a way out that is never taken.
    pub fn repeat(&mut self, path: &str, head: [String; 3], mut body: Block) -> Statement {
        let allowed = LOOP_FORMS.map(|form| form != LoopForm::Goto || self.syntax.is_c);
        let form = LOOP_FORMS[usize::from(self.choose.among(&format!("{path}.form"), 1, &allowed))];
        let real = form != LoopForm::Goto;
        let way = self.choose.among(&format!("{path}.exit"), 1, &[true, real, real, real]);
        let exit = |word: &str| self.never(vec![plain(word)]);
        match way {
            1 => body.insert(0, exit("break")),
            2 => body.push(exit("break")),
            3 => body.insert(0, exit("continue")),
            _ => {}
        }
        Statement::Loop(form, head, body)
    }

    /// A statement that changes nothing, for a place that the whole group reaches together.
    fn idle(&mut self, path: &str) -> Option<Statement> {
        let (lane, barrier) = (self.lane, self.barrier());
        let spoil = plain(format!("s[{lane}] = {}", self.number("1")));
        Some(match self.choose.one_of(path, 7) {
            0 => return None,
            1 => barrier,
            2 => self.never(vec![plain("return")]),
            3 => self.never(vec![barrier]),
            4 => self.never(vec![spoil]),
            5 => when(format!("{lane} < never"), vec![spoil]),
            _ => Statement::Loop(
                LoopForm::For,
                ["int r = 0", "r < never", "r++"].map(String::from),
                vec![spoil, barrier],
            ),
        })
    }

    /// The same work, for a place that the whole group reaches together, amid code that changes
    /// nothing. What the work declares is not seen after it.
    pub fn disguise(&mut self, path: &str, work: Block) -> Block {
        let barrier = self.barrier();
        let wrapped = match self.choose.one_of(&format!("{path}.around"), 8) {
            0 => work,
            1 => vec![when(format!("!{}", self.syntax.truth("never")), work)],
            2 => vec![when(format!("{} > never", self.width), work)],
            3 => vec![Statement::If(self.syntax.truth("never"), vec![barrier], work)],
            4 => vec![Statement::If(
                self.syntax.truth(&format!("{} & 1", self.group)),
                work.clone(),
                work,
            )],
            5 => vec![self.repeat(
                &format!("{path}.once"),
                ["int r = 0", "r <= never", "r++"].map(String::from),
                work,
            )],
            6 => vec![braced(
                "switch (never)",
                vec![braced("case 0:", work), plain("break"), braced("default:", vec![barrier])],
            )],
            _ => vec![Statement::Braced(
                "do".into(),
                [vec![self.never(vec![plain("break")])], work].concat(),
                if self.syntax.is_c { " while (0);" } else { " while (false);" },
            )],
        };
        let [before, after] = ["before", "after"].map(|side| self.idle(&format!("{path}.{side}")));
        before.into_iter().chain(wrapped).chain(after).collect()
    }
}

fn operator(fold: Fold, a: &str, b: &str) -> String {
    let symbol = fold.symbol().expect("the targets in kernels/gen do not compose");
    match fold.direction() {
        Some(_) => format!("{b} {symbol} {a} ? {b} : {a}"),
        None => format!("{a} {symbol} {b}"),
    }
}
