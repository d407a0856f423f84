//! The ways to write one thing: ids, operators, barriers, loops, and uniform or dead code around them.
//!
//! The argument `never` is always 0, which no compiler can know.

use super::choices::Chooser;
use super::language::Language;
use super::tree::{Block, LOOP_FORMS, LoopForm, Statement, braced, plain, when};
use crate::model::api::Api;
use crate::model::element::Scalar;
use crate::model::operator::{Fold, Reduction};
use crate::spec;

/// A kernel that is being written.
pub struct Writer<'a> {
    pub choose: Chooser<'a>,
    api: Api,
    pub language: &'static Language,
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
        let language = Language::of(api);
        let [lane, width, group] = language.ids;
        let named = !choose.flag("spelling.ids");
        let indexes = [Scalar::U32.c_name(api), "int", "size_t", Scalar::U16.c_name(api)];
        Self {
            lane: if named { "l" } else { lane },
            width: if named { "n" } else { width },
            index: indexes[usize::from(choose.one_of("spelling.index", indexes.len()))],
            joins: choose.among(
                "spelling.join",
                1,
                &[true, reduction.op.direction().is_some(), true],
            ),
            barrier: choose.among(
                "spelling.barrier",
                1,
                &[true, true, language.barriers.len() > 1],
            ),
            require: Vec::new(),
            choose,
            api,
            language,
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
        self.reduction.acc.scalar.c_name(self.api)
    }

    pub fn identity(&self) -> String {
        spec::literal(self.reduction.acc.scalar, self.reduction.identity(), self.api)
    }

    /// Declares the lane and the width, if they have names.
    pub fn declare_ids(&self) -> Option<Statement> {
        let [lane, width, _] = self.language.ids;
        (self.lane != lane).then(|| plain(format!("{} l = {lane}, n = {width}", self.index)))
    }

    /// The functions that joins and barriers call.
    pub fn functions(&self) -> Block {
        let (function, acc) = (self.language.function, self.acc());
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
                format!("f{op}{}({a}, {b})", self.language.float_suffix)
            }
            1 if self.language.narrow_extremes || scalar.bytes() >= 4 => format!("{op}({a}, {b})"),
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
        plain(self.language.barriers[usize::from(self.barrier == 2)])
    }

    pub fn barrier(&self) -> Statement {
        if self.barrier == 1 { plain("sync()") } else { self.bare_barrier() }
    }

    /// A loop in any form, perhaps with a way out that is never taken.
    pub fn repeat(&mut self, path: &str, head: [String; 3], mut body: Block) -> Statement {
        let form =
            LOOP_FORMS[usize::from(self.choose.one_of(&format!("{path}.form"), LOOP_FORMS.len()))];
        let real = form != LoopForm::Goto;
        let exit = |word: &str| when("never", vec![plain(word)]);
        match self.choose.among(&format!("{path}.exit"), 1, &[true, real, real, real]) {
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
        let spoil = plain(format!("s[{lane}] = 1"));
        Some(match self.choose.one_of(path, 7) {
            0 => return None,
            1 => barrier,
            2 => when("never", vec![plain("return")]),
            3 => when("never", vec![barrier]),
            4 => when("never", vec![spoil]),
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
            1 => vec![when("!never", work)],
            2 => vec![when(format!("{} > never", self.width), work)],
            3 => vec![Statement::If("never".into(), vec![barrier], work)],
            4 => vec![Statement::If(format!("{} & 1", self.group), work.clone(), work)],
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
                [vec![when("never", vec![plain("break")])], work].concat(),
                " while (0);",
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
