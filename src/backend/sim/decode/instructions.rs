//! Decodes one instruction into steps.

use itertools::Itertools;
use smallvec::SmallVec;

use super::{CARRY, Decoded, Decoder, Meaning, SINK, SPARE, SPECIALS, literal};
use crate::backend::sim::arithmetic::{self, Arithmetic, boxed};
use crate::backend::sim::memory::Space;
use crate::backend::sim::opcode::{Opcode, Type};
use crate::backend::sim::parse::{Instruction, Operand};
use crate::backend::sim::program::{
    Access, Action, Barrier, Collective, Register, Shuffle, Source, Strength, Tally,
};

const SPACES: [&str; 8] =
    ["global", "const", "shared", "shared::cta", "local", "param", "param::entry", "param::func"];
const SCOPES: [&str; 4] = ["cta", "gl", "gpu", "sys"];

/// The form of the operands is not one that the simulator knows. The instruction is named in its place.
fn unknown<T>() -> Decoded<T> {
    Err(String::new())
}

fn known<T>(found: Option<T>) -> Decoded<T> {
    found.map_or_else(unknown, Ok)
}

fn parts<'a, 'b>(operand: &'b Operand<'a>) -> &'b [Operand<'a>] {
    match operand {
        Operand::List(parts) => parts,
        Operand::Pair(parts) => &parts[..],
        one => std::slice::from_ref(one),
    }
}

impl<'a> Decoder<'a> {
    fn register(&mut self, operand: &Operand<'a>) -> Decoded<Register> {
        match *operand {
            Operand::Word("_", _) => Ok(SINK),
            Operand::Word(name, 0) => match self.meaning(name)? {
                Meaning::Register(register) => Ok(register),
                _ => unknown(),
            },
            _ => unknown(),
        }
    }

    fn operand(&mut self, operand: &Operand<'a>, of: Type) -> Decoded<Source> {
        match *operand {
            Operand::Not(ref inner) => {
                let inner = self.operand(inner, of)?;
                Ok(self.temporary(&[inner], boxed(|[a, ..]| !a)))
            }
            Operand::Word(name, 0)
                if literal(name, of).is_none()
                    && matches!(self.meaning(name)?, Meaning::Register(_)) =>
            {
                self.register(operand).map(Source::Register)
            }
            _ => self.value(operand, of).map(|value| self.constant(value)),
        }
    }

    fn operands(&mut self, operands: &[Operand<'a>], of: Type) -> Decoded<SmallVec<[Source; 4]>> {
        operands.iter().map(|operand| self.operand(operand, of)).collect()
    }

    fn padded<const N: usize>(&mut self, sources: &[Source]) -> [Source; N] {
        std::array::from_fn(|place| sources.get(place).copied().unwrap_or_else(|| self.constant(0)))
    }

    fn compute(&mut self, to: Register, from: &[Source], arithmetic: Arithmetic) {
        let from = self.padded(from);
        self.push(Action::Compute { to, from, arithmetic });
    }

    fn temporary(&mut self, from: &[Source], arithmetic: Arithmetic) -> Source {
        let to = self.spare;
        self.spare = (to + 1).min(SPECIALS - 1);
        self.compute(to, from, arithmetic);
        Source::Register(to)
    }

    /// Sets a second result, which is worked out before the first replaces an operand.
    fn compute_both(
        &mut self,
        to: [Register; 2],
        from: &[Source],
        [first, second]: [Arithmetic; 2],
    ) {
        let later = self.temporary(from, second);
        self.compute(to[0], from, first);
        self.compute(to[1], &[later], boxed(|[a, ..]| a));
    }

    /// An addition whose carry goes to the next, or comes from the last.
    fn with_carry(
        &mut self,
        opcode: &mut Opcode,
        sets: bool,
        to: Register,
        from: &[Source],
    ) -> Decoded<()> {
        let own = *known(opcode.types.last())?;
        let (of, takes) = (Type { is_signed: false, ..own }, opcode.name.ends_with('c'));
        let [a, b] = match (&opcode.name[..3], from) {
            ("mad", &[a, b, c]) => {
                let half = known(opcode.any(&["lo", "hi"]))?;
                let name =
                    format!("mul.{half}.{}{}", if own.is_signed { 's' } else { 'u' }, own.bits);
                [self.temporary(&[a, b], known(arithmetic::named(&name))?), c]
            }
            ("add" | "sub", &[a, b]) => [a, b],
            _ => return unknown(),
        };
        let sign = if opcode.name.starts_with("sub") { -1 } else { 1 };
        let exact = move |[a, b, carry, _]: [u64; 4]| {
            of.integer(a) + sign * (of.integer(b) + i128::from(takes && carry == 1))
        };
        let both = [
            boxed(move |it| exact(it) as u64),
            boxed(move |it| u64::from(exact(it) >> of.bits != 0)),
        ];
        self.compute_both(
            [to, if sets { CARRY } else { SINK }],
            &[a, b, Source::Register(CARRY)],
            both,
        );
        Ok(())
    }

    fn arithmetic(
        &mut self,
        text: &str,
        opcode: &mut Opcode,
        to: &Operand<'a>,
        from: &[Operand<'a>],
    ) -> Decoded<()> {
        let of = *known(opcode.types.last())?;
        let total = 8 * of.bytes() as usize;
        match (opcode.name, to, from) {
            ("mov", Operand::List(pieces), [whole]) => {
                let whole = self.operand(whole, of)?;
                let whole = self.temporary(&[whole], boxed(|[a, ..]| a));
                for (shift, piece) in (0..).step_by(total / pieces.len()).zip(pieces) {
                    let to = self.register(piece)?;
                    self.compute(to, &[whole], boxed(move |[a, ..]| a >> shift));
                }
                return Ok(());
            }
            ("mov", _, [Operand::List(pieces)]) if pieces.len() <= 4 => {
                let piece = Type { bits: (total / pieces.len()) as u32, ..Type::U32 };
                let (to, from) = (self.register(to)?, self.operands(pieces, piece)?);
                let join = move |all: [u64; 4]| {
                    all.iter().rev().fold(0, |high: u64, &low| {
                        high.unbounded_shl(piece.bits) | piece.widen(low)
                    })
                };
                self.compute(to, &from, boxed(join));
                return Ok(());
            }
            _ if from.len() > 4 => return unknown(),
            _ => {}
        }
        let (from, sets_carry) = (self.operands(from, of)?, opcode.has("cc"));
        let to: Vec<Register> = parts(to).iter().map(|it| self.register(it)).try_collect()?;
        if sets_carry || ["addc", "subc", "madc"].contains(&opcode.name) {
            return self.with_carry(opcode, sets_carry, to[0], &from);
        }
        let first = known(arithmetic::of(opcode))?;
        match to[..] {
            [only] => self.compute(only, &from, first),
            [lower, upper] if opcode.name == "setp" && from.len() == 2 => {
                let same = known(arithmetic::named(text))?;
                let second = match of.is_packed {
                    true => boxed(move |[a, b, c, d]| same.one([a >> 16, b >> 16, c, d])),
                    false => boxed(move |operands| same.one(operands) ^ 1),
                };
                self.compute_both([lower, upper], &from, [first, second]);
            }
            _ => return unknown(),
        }
        Ok(())
    }

    /// Takes the modifiers of a memory access, and adds the fence that a release stands for.
    fn access(&mut self, opcode: &mut Opcode, address: &Operand<'a>) -> Decoded<Access> {
        let (Operand::Address(address), &[element]) = (address, &opcode.types[..]) else {
            return unknown();
        };
        let Operand::Word(base, offset) = **address else { return unknown() };
        let is_short =
            opcode.any(&SPACES).is_some_and(|space| !["global", "const"].contains(&space));
        let (order, scope) = (
            opcode.any(&["volatile", "cv", "relaxed", "acquire", "release", "acq_rel"]),
            opcode.any(&SCOPES),
        );
        if matches!(order, Some("release" | "acq_rel")) {
            self.push(Action::Fence { is_wide: scope != Some("cta") });
        }
        let strength = match order {
            Some("volatile" | "cv") if opcode.name == "ld" => Strength::Volatile,
            // A load past the first cache may poll too.
            None if opcode.name == "ld" && opcode.has("cg") => Strength::Volatile,
            None if ["ld", "ldu"].contains(&opcode.name)
                || opcode.name == "st" && !opcode.has("cg") =>
            {
                Strength::Plain
            }
            _ => Strength::Strong,
        };
        opcode.any(&["v2", "v4"]);
        opcode.skip_hints();
        let base = self.operand(&Operand::Word(base, 0), Type::U64)?;
        Ok(Access { base, offset, is_short, element, strength })
    }

    fn atomic(
        &mut self,
        text: &str,
        opcode: &mut Opcode,
        to: Register,
        operands: &[Operand<'a>],
    ) -> Decoded<()> {
        let [address, values @ ..] = operands else { return unknown() };
        let access = self.access(opcode, address)?;
        let (of, type_name) =
            (access.element, known(text.rsplit('.').find(|it| Type::of(it).is_some()))?);
        let operators = ["add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec"];
        let arithmetic = match known(opcode.any(&operators))? {
            "exch" => boxed(|[_, new, ..]| new),
            "cas" => boxed(
                move |[old, wanted, new, _]| {
                    if of.widen(old) == of.widen(wanted) { new } else { old }
                },
            ),
            "inc" => boxed(
                move |[old, most, ..]| if of.widen(old) >= of.widen(most) { 0 } else { old + 1 },
            ),
            "dec" => boxed(
                move |[old, most, ..]| {
                    if old == 0 || of.widen(old) > of.widen(most) { most } else { old - 1 }
                },
            ),
            // In global memory a GPU flushes the subnormals of f32.
            "add" if type_name == "f32" && !access.is_short => {
                known(arithmetic::named("add.ftz.f32"))?
            }
            name => known(arithmetic::named(&format!("{name}.{type_name}")))?,
        };
        opcode.has("noftz");
        let from = self.operands(values, of)?;
        let from = self.padded(&from);
        self.push(Action::Atomic { to, from, access, arithmetic, observes: true });
        Ok(())
    }

    fn collective(
        &mut self,
        text: &str,
        opcode: &mut Opcode,
        operands: &[Operand<'a>],
    ) -> Decoded<()> {
        let of = opcode.types.last().copied().unwrap_or(Type::U32);
        let modes = [
            "up", "down", "bfly", "idx", "all", "any", "uni", "ballot", "add", "min", "max", "and",
            "or", "xor",
        ];
        let kind = match (opcode.name, opcode.any(&modes).unwrap_or_default()) {
            ("activemask", _) => Collective::ActiveMask,
            _ if !opcode.has("sync") => return unknown(),
            ("bar", "") => Collective::Sync,
            ("elect", "") => Collective::Elect,
            ("shfl", "up") => Collective::Shuffle(Shuffle::Up),
            ("shfl", "down") => Collective::Shuffle(Shuffle::Down),
            ("shfl", "bfly") => Collective::Shuffle(Shuffle::Butterfly),
            ("shfl", "idx") => Collective::Shuffle(Shuffle::Index),
            ("vote", "all") => Collective::All,
            ("vote", "any") => Collective::Any,
            ("vote", "uni") => Collective::Uniform,
            ("vote", "ballot") => Collective::Ballot,
            ("match", "any") => Collective::MatchAny(of),
            ("match", "all") => Collective::MatchAll(of),
            ("redux", name) if of.float.is_none() => {
                let type_name = known(text.rsplit('.').next())?;
                Collective::Reduce(known(arithmetic::named(&format!("{name}.{type_name}")))?)
            }
            _ => return unknown(),
        };
        let (results, rest) = known(operands.split_at_checked(usize::from(opcode.name != "bar")))?;
        let mut to = [SINK; 2];
        for (register, result) in to.iter_mut().zip(results.iter().flat_map(parts)) {
            *register = self.register(result)?;
        }
        let mut from = self.operands(rest, of)?;
        let mask = from.pop().unwrap_or_else(|| self.constant(0));
        let from = self.padded(&from);
        self.push(Action::Collective { to, from, mask, kind });
        Ok(())
    }

    fn barrier(&mut self, opcode: &mut Opcode, operands: &[Operand<'a>]) -> Decoded<()> {
        let kind = known(opcode.any(&["sync", "arrive", "red"]))?;
        let is_aligned = opcode.has("aligned") || opcode.name == "bar";
        opcode.has("cta");
        let (tally, rest) = match (opcode.any(&["popc", "and", "or"]), operands) {
            (Some(name), [to, rest @ .., vote]) => {
                let tally = if name == "popc" {
                    Tally::Count
                } else if name == "and" {
                    Tally::All
                } else {
                    Tally::Any
                };
                (Some((tally, self.register(to)?, self.operand(vote, Type::U32)?)), rest)
            }
            _ => (None, operands),
        };
        let from = self.operands(rest, Type::U32)?;
        let (id, threads) = (*known(from.first())?, from.get(1).copied());
        self.push(Action::Barrier(Barrier {
            id,
            threads,
            waits: kind != "arrive",
            is_aligned,
            tally,
        }));
        Ok(())
    }

    fn jump(&mut self, target: &Operand<'a>) -> Decoded<()> {
        let &Operand::Word(name, 0) = target else { return unknown() };
        let Meaning::Label(label) = self.meaning(name)? else { return unknown() };
        self.push(Action::Jump(label));
        Ok(())
    }

    fn switch(&mut self, index: &Operand<'a>, list: &'a str) -> Decoded<()> {
        let (Meaning::Targets(targets), None) = (self.meaning(list)?, self.guard) else {
            return unknown();
        };
        let index = self.operand(index, Type::U32)?;
        for (number, target) in (0..).zip(targets) {
            (self.guard, self.spare) = (None, SPARE);
            let is_chosen = self
                .temporary(&[index], boxed(move |[index, ..]| u64::from(index as u32 == number)));
            self.guard = Some((is_chosen, true));
            self.jump(target)?;
        }
        Ok(())
    }

    fn call_of(&mut self, operands: &'a [Operand<'a>]) -> Decoded<()> {
        let (results, name, arguments) = match operands {
            [Operand::List(results), Operand::Word(name, _), rest @ ..] => {
                (&results[..], *name, rest)
            }
            [Operand::Word(name, _), rest @ ..] => (&[][..], *name, rest),
            _ => return unknown(),
        };
        match (name, self.module.functions.get(name)) {
            ("vprintf", _) => {}
            ("__assertfail", _) => self.push(Action::Trap("CUDA_ERROR_ASSERT")),
            (_, Some(function)) if function.body.is_some() => {
                return self.call(function, results, arguments.first().map_or(&[], parts));
            }
            (_, Some(_)) => return Err(format!("a call of `{name}`")),
            _ => return Err("a call through a pointer".into()),
        }
        Ok(())
    }

    fn action(&mut self, text: &'a str, operands: &'a [Operand<'a>]) -> Decoded<()> {
        let opcode = &mut Opcode::of(text);
        match (opcode.name, operands) {
            ("ld" | "ldu", [to, address, ..]) => {
                let to = parts(to).iter().map(|it| self.register(it)).try_collect()?;
                let access = self.access(opcode, address)?;
                self.push(Action::Load { to, access });
            }
            ("st", [address, from, ..]) => {
                let access = self.access(opcode, address)?;
                let from = self.operands(parts(from), access.element)?;
                self.push(Action::Store { from, access });
            }
            ("atom", [to, rest @ ..]) => {
                self.register(to).and_then(|to| self.atomic(text, opcode, to, rest))?
            }
            ("red", _) => self.atomic(text, opcode, SINK, operands)?,
            ("membar" | "fence", []) => {
                opcode.any(&["sc", "acq_rel", "acquire", "release"]);
                self.push(Action::Fence { is_wide: known(opcode.any(&SCOPES))? != "cta" });
            }
            // An address is the same number in every space.
            ("cvta", [to, from]) => {
                let is_short = !["global", "const"].contains(&known(opcode.any(&SPACES))?);
                let (to, from, of) = (
                    self.register(to)?,
                    self.operand(from, Type::U64)?,
                    if is_short { Type::U32 } else { Type::U64 },
                );
                opcode.has("to");
                self.compute(to, &[from], boxed(move |[address, ..]| of.widen(address)));
            }
            ("isspacep", [to, from]) => {
                let wanted = match known(opcode.any(&["global", "shared", "shared::cta", "local"]))?
                {
                    "global" => Space::Global,
                    "local" => Space::Local,
                    _ => Space::Shared,
                };
                let (to, from) = (self.register(to)?, self.operand(from, Type::U64)?);
                self.compute(
                    to,
                    &[from],
                    boxed(move |[address, ..]| u64::from(Space::of(address) == wanted)),
                );
            }
            ("bar", _) if opcode.has("warp") => self.collective(text, opcode, operands)?,
            ("shfl" | "vote" | "match" | "redux" | "elect" | "activemask", _) => {
                self.collective(text, opcode, operands)?
            }
            ("bar" | "barrier", _) => self.barrier(opcode, operands)?,
            ("bra", [target]) => self.jump(target)?,
            ("brx", [index, Operand::Word(list, 0)]) if opcode.has("idx") => {
                self.switch(index, list)?
            }
            ("call", _) => self.call_of(operands)?,
            ("ret", []) => {
                let end = self.frame().end;
                self.push(end.map_or(Action::Exit, Action::Jump));
            }
            ("exit", []) => self.push(Action::Exit),
            ("trap", []) => self.push(Action::Trap("CUDA_ERROR_LAUNCH_FAILED")),
            // These change only when things happen, and launches never overlap here.
            ("nanosleep" | "prefetch" | "prefetchu" | "griddepcontrol", _) => return Ok(()),
            (_, [to, from @ ..]) => self.arithmetic(text, opcode, to, from)?,
            _ => return unknown(),
        }
        opcode.has("uni");
        if opcode.is_understood() { Ok(()) } else { unknown() }
    }

    pub(super) fn instruction(&mut self, instruction: &'a Instruction<'a>) {
        let Instruction { guard, opcode, operands, line } = instruction;
        let (first, mut condition) = (self.program.steps.len(), None);
        (self.guard, self.spare) = (None, SPARE);
        let mut decode = || {
            if let Some(guard) = guard {
                let (predicate, value) =
                    if let Operand::Not(inner) = guard { (&**inner, false) } else { (guard, true) };
                condition = Some((self.operand(predicate, Type::U32)?, value));
            }
            self.guard = condition;
            self.action(opcode, operands)
        };
        if let Err(what) = decode() {
            let what = if what.is_empty() { format!("`{opcode}`") } else { what };
            self.program.steps.truncate(first);
            self.guard = condition;
            self.push(Action::Unknown(format!("{what}, at line {line} of the PTX")));
        }
    }
}
