//! Writes a whole kernel: its memory, its loads, its fold and its write-back.

use itertools::Itertools;

use super::choices::{Chooser, Source};
use super::fold::Array;
use super::spelling::Writer;
use super::tree::{Block, Printer, braced, plain, when};
use crate::model::device::Device;
use crate::model::generated::{Generated, REQUIRE};
use crate::model::operator::Reduction;
use crate::model::shape::{Dim, Form};

/// The cells of a static local array. The targets in `kernels/gen` allow no larger group.
pub const MAX_WG: u64 = 256;

struct Program<'a> {
    w: Writer<'a>,
    device: &'a Device,
    /// Whether each group has a row, and not a share of one array.
    rows: bool,
    arrays: Vec<Array>,
    is_volatile: bool,
    /// What stands before the kernel.
    functions: Block,
}

impl Program<'_> {
    /// A pointer to local memory, up to its name.
    fn local_pointer(&self) -> String {
        let volatile = if self.is_volatile { "volatile " } else { "" };
        format!("{volatile}{}{} *", self.w.syntax.local_pointer, self.w.acc())
    }

    /// Declares the local arrays. Gives the name for an argument that holds local memory.
    fn declare_arrays(&mut self, body: &mut Block) -> &'static str {
        let (pointer, acc, n) = (self.local_pointer(), self.w.acc(), self.w.width);
        let (is_static, is_c) = (self.w.choose.flag("memory.static"), self.w.syntax.is_c);
        if !is_c {
            let cells = if is_static { MAX_WG.to_string() } else { "gl_WorkGroupSize.x".into() };
            let names = self.arrays.iter().map(|array| format!("{}[{cells}]", array.0)).join(", ");
            self.functions.push(plain(format!("{} {acc} {names}", self.w.syntax.local_array)));
            return "";
        } else if is_static {
            let space = self.w.syntax.local_array;
            let volatile = if self.is_volatile { "volatile " } else { "" };
            let names = self.arrays.iter().map(|array| format!("{}[{MAX_WG}]", array.0)).join(", ");
            body.push(plain(format!("{volatile}{space} {acc} {names}")));
            return "unused";
        }
        if let Some(cells) = self.w.syntax.sized_cells {
            body.push(plain(cells));
            body.push(plain(format!("{pointer}s = ({pointer})cells")));
        }
        body.extend(
            self.arrays.get(1).map(|second| plain(format!("{pointer}{} = s + {n}", second.0))),
        );
        "s"
    }

    /// Declares a private value that starts as the identity, and gives its name.
    fn declare_value(&mut self, body: &mut Block) -> &'static str {
        let (acc, identity, one) = (self.w.acc(), self.w.identity(), self.w.number("1"));
        let [tag, word] = if self.w.syntax.is_c { ["short", "struct "] } else { ["int", ""] };
        let (declaration, name) = match self.w.choose.one_of("value.kind", 4) {
            0 => (format!("{acc} a = {identity}"), "a"),
            1 => (format!("{acc} a[3] = {{{identity}, {one}, {one}}}"), "a[never]"),
            2 => {
                self.functions.push(plain(format!("struct box {{ {tag} tag; {acc} value; }}")));
                (format!("{word}box a = {{1, {identity}}}"), "a.value")
            }
            _ => {
                let pair = (self.w.syntax.pair)(self.w.reduction.acc.scalar);
                (format!("{pair} a = {{{one}, {identity}}}"), "a.y")
            }
        };
        body.push(plain(declaration));
        name
    }

    fn element(&self, at: &str) -> String {
        let (input, group) = (self.w.syntax.buffers[0], self.w.group);
        if self.rows { format!("{input}[{group} * size + {at}]") } else { format!("{input}[{at}]") }
    }

    /// Joins the work-item's share of the elements to `value`.
    fn load(&mut self, value: &str) -> Block {
        let (op, l, n, group) = (self.w.own_fold(), self.w.lane, self.w.width, self.w.group);
        let [item, items] = match self.rows {
            true => [l.into(), n.into()],
            false => (self.w.syntax.global_ids)([l, n, group], self.w.index),
        };
        let int = self.w.counter();
        let take = |this: &Self, at: &str| this.w.absorb(op, value, &this.element(at));
        let strided =
            |step: String| [format!("{int} i = {item}"), "i < size".into(), format!("i += {step}")];
        let way = self.w.choose.one_of("load.algorithm", 6);
        let work = match way {
            0 => self.w.repeat("load.loop", strided(items), vec![take(self, "i")]),
            1 => {
                self.w.require.push(if self.rows { "size <= wg" } else { "size <= groups * wg" });
                when(format!("{item} < size"), vec![take(self, &item)])
            }
            2 => self.w.repeat("load.loop", strided(items), vec![take(self, "size - 1 - i")]),
            3 => {
                let second =
                    when(format!("i + {items} < size"), vec![take(self, &format!("i + {items}"))]);
                self.w.repeat(
                    "load.loop",
                    strided(format!("2 * {items}")),
                    vec![take(self, "i"), second],
                )
            }
            4 => {
                let head = [
                    format!("{int} i = ({item}) * share"),
                    format!("i < size && i < ({item} + 1) * share"),
                    "i++".into(),
                ];
                let share = plain(format!("{int} share = size / ({items}) + 1"));
                braced("", vec![share, self.w.repeat("load.loop", head, vec![take(self, "i")])])
            }
            // The whole group takes each turn together, so a turn may hold barriers.
            _ => {
                let turn = self.w.disguise(
                    "load.turn",
                    vec![when(
                        format!("i + {item} < size"),
                        vec![take(self, &format!("i + {item}"))],
                    )],
                );
                self.w.repeat(
                    "load.loop",
                    [format!("{int} i = 0"), "i < size".into(), format!("i += {items}")],
                    turn,
                )
            }
        };
        // The results start as the identity, so a group with no element may leave.
        let idle = if self.rows { "size == 0".into() } else { format!("{group} * {n} >= size") };
        let leaves = self.w.choose.among("load.leave", 1, &[true, way != 4]) == 1;
        leaves
            .then(|| when(idle, vec![plain("return")]))
            .into_iter()
            .chain(self.w.disguise("load", vec![work]))
            .collect()
    }

    /// The group's work on `value`, which `write` gives, in place or in a function of its own.
    fn together(&mut self, value: &str, write: impl FnOnce(&mut Self, &str) -> Block) -> Block {
        let attribute = match self.w.choose.among("function", 1, &[true, true, self.w.syntax.is_c])
        {
            0 => {
                let work = write(self, value);
                return self.w.disguise("fold", work);
            }
            1 => "",
            _ => "__attribute__((noinline)) ",
        };
        let (pointer, work) = (self.local_pointer(), write(self, "a"));
        // Without pointers, the function names the arrays itself.
        let passed =
            self.arrays.iter().map(|array| array.0).filter(|_| self.w.syntax.is_c).collect_vec();
        let arrays = passed.iter().map(|name| format!("{pointer}{name}, ")).join("");
        let head = format!(
            "{}{attribute}void fold({arrays}{} a, int never)",
            self.w.syntax.function,
            self.w.acc()
        );
        let body = self.w.declare_ids().into_iter().chain(self.w.disguise("fold", work)).collect();
        self.functions.push(braced(head, body));
        let call = plain(format!("fold({}, never)", passed.into_iter().chain([value]).join(", ")));
        self.w.disguise("call", vec![call])
    }

    fn total(&mut self, value: &str) -> Block {
        let (l, n, group, op) = (self.w.lane, self.w.width, self.w.group, self.w.own_fold());
        let (mut body, mut cell) = (self.load(value), String::new());
        body.extend(self.together(value, |this, value| {
            let work;
            (work, cell) = this.w.fold(this.device, &this.arrays, value);
            work
        }));
        let mut total = format!("s[{cell}]");
        let (mut writes, out) = (Block::new(), self.w.syntax.buffers[1]);
        match self.arrays.get(1) {
            // Two sums of floats may round differently, since a collective adds in any order, and NaN
            // equals nothing. So they are never compared, and each is the result for some sizes.
            Some(&(t, second)) if second == op && self.w.reduction.acc.scalar.is_float() => {
                total = format!("({} ? {total} : {t}[{cell}])", self.w.syntax.truth("size & 1"))
            }
            // A second fold of the same integers must agree; one of another operator need only be kept.
            Some(&(t, second)) if second == op => {
                total = format!("({total} == {t}[{cell}] ? {total} : {})", self.w.number("77"))
            }
            Some((t, _)) => {
                writes.push(self.w.never(vec![plain(format!("{out}[0] = {t}[{cell}]"))]))
            }
            None => {}
        }
        let way = self.w.choose.among(
            "write",
            1,
            &[true, true, true, self.w.has_atomics() && !self.rows],
        );
        writes.push(match way {
            3 => self.w.atomic(op, out, &self.w.cast(&total)),
            _ => plain(format!("{out}[{group}] = {total}")),
        });
        body.extend(match way {
            1 => [vec![when(format!("{l} > 0"), vec![plain("return")])], writes].concat(),
            2 => vec![self.w.barrier(), when(format!("{l} == {n} - 1"), writes)],
            _ => vec![when(format!("{l} == 0"), writes)],
        });
        body
    }

    /// Scans a row a group's width at a time, with the total so far in `carry`.
    fn scan(&mut self, carry: &str) -> Block {
        let (l, n, op, acc) = (self.w.lane, self.w.width, self.w.own_fold(), self.w.acc());
        let (at, identity) = (format!("i + {l}"), self.w.identity());
        let (int, out) = (self.w.counter(), self.w.syntax.buffers[1]);
        let mut turn =
            vec![plain(format!("{acc} x = {at} < size ? {} : {identity}", self.element(&at)))];
        turn.extend(self.together("x", |this, value| this.w.scan(this.device, value)));
        let result = plain(format!(
            "{out}[{} * size + {at}] = {}",
            self.w.group,
            self.w.join(op, carry, &format!("s[{l}]"))
        ));
        turn.extend([
            when(format!("{at} < size"), vec![result]),
            self.w.absorb(op, carry, &format!("s[{n} - 1]")),
            self.w.barrier(),
        ]);
        let turn = self.w.disguise("load.turn", turn);
        let turns = self.w.repeat(
            "load.loop",
            [format!("{int} i = 0"), "i < size".into(), format!("i += {n}")],
            turn,
        );
        self.w.disguise("load", vec![turns])
    }
}

/// The kernel that these choices give, for a target of `kernels/gen`.
pub fn write(source: Source, device: &Device, form: Form, reduction: &Reduction) -> Generated {
    let mut w = Writer::new(Chooser::new(source), device.api, reduction);
    let (op, scans) = (w.own_fold(), reduction.gives.first_includes().is_some());
    let other = w.other_fold();
    let second = [None, Some(op), Some(other)]
        [usize::from(w.choose.among("second", 1, &[true, !scans, !scans]))];
    let arrays = [("s", op)].into_iter().chain(second.map(|op| ("t", op))).collect();
    let (is_volatile, functions) =
        (w.choose.among("memory.volatile", 1, &[true, w.syntax.is_c]) == 1, w.functions());
    let mut program =
        Program { w, device, rows: form.has(Dim::Rows), arrays, is_volatile, functions };

    let mut body = Block::from_iter(program.w.declare_ids());
    let local = program.declare_arrays(&mut body);
    let value = program.declare_value(&mut body);
    body.extend(if scans { program.scan(value) } else { program.total(value) });

    let local = format!("{}{local}", program.local_pointer());
    let head = (program.w.syntax.head)(program.w.acc(), &local);
    let Program { w, functions, .. } = program;
    let mut printer = Printer::new(w.syntax.is_c);
    if !w.require.is_empty() {
        printer.line(&format!("{REQUIRE}{}", w.require.join(" and ")));
    }
    printer.text += &(w.syntax.opening)(reduction.acc.scalar);
    functions.iter().chain([&braced(head, body)]).for_each(|item| printer.print(item));
    Generated { text: printer.text, choices: Some(w.choose.made) }
}
