//! A guess at how a kernel is called, in the words of a target file.

use std::ops::Range;

use itertools::{Itertools, chain};

use super::signature::{Kind, Signature};
use crate::model::element::{Element, Scalar};
use crate::model::operator::{Gives, Operator};
use crate::model::shape::{Dim, Form};

/// What a buffer that the kernel writes holds before the launch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Initial {
    Poison,
    Zero,
    Identity,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    In,
    /// The second operand of `dot`.
    Second,
    Weight,
    Bias,
    Offsets,
    /// It holds the values of these slots.
    Table(Range<usize>),
    /// Its role is not known, and it holds ones, unless it starts at zero.
    Ones,
    Null,
    Out,
    Index,
    Further(&'static str),
    Scratch,
    Local,
    /// It is passed by value, as these slots.
    Value(Range<usize>),
}

#[derive(Clone, Debug)]
pub struct Arg {
    pub name: String,
    pub role: Role,
    pub element: Element,
    /// Whether it is declared `const`.
    pub constant: bool,
    /// Whether the kernel asks for its length.
    pub is_measured: bool,
    pub initial: Initial,
    /// The cells of scratch and of local memory.
    pub count: String,
    /// Why the entry is a guess, if it is.
    pub guess: Option<&'static str>,
}

/// A scalar that the kernel is told: an argument, a field or an entry of a table.
#[derive(Clone, Debug)]
pub struct Slot {
    pub scalar: Scalar,
    /// An expression, a fraction, `eps`, `identity` or `start`.
    pub term: String,
}

impl Slot {
    /// Whether it was given a constant for a reason, which searches then leave alone.
    pub fn is_settled(&self) -> bool {
        ["0", "0.0", "2", "identity", "start", "eps"].contains(&self.term.as_str())
    }

    pub fn is_count(&self) -> bool {
        !self.scalar.is_float() && self.scalar != Scalar::Bool
    }
}

#[derive(Clone, Debug)]
pub struct Description {
    pub args: Vec<Arg>,
    pub slots: Vec<Slot>,
    pub op: Operator,
    pub form: Form,
    pub gives: Gives,
    /// The number of the argument that gets the results, or for an arg operator the positions.
    pub results: usize,
    /// The cells that each line has there, unless each element has one.
    pub cells: String,
    /// Whether the results of the elements are laid out as the input is, padding included.
    pub padded_results: bool,
    /// Whether the kernel uses its input as scratch.
    pub overwrites: bool,
    /// Whether the input may start at any element.
    pub unaligned: bool,
    /// Whether experiments end each line with a zero, since the kernel is wrong about its last element.
    pub ends_in_zero: bool,
    /// Whether the kernel is right only while its weight or its bias has no effect.
    pub fails_with_both: bool,
    pub groups: String,
    /// The two sides of the grid, if it has two.
    pub grid: Option<[String; 2]>,
    /// The values of the parameter `steps`, for a kernel that takes any number of groups.
    pub steps: &'static [i64],
    /// Dynamic shared memory. Until it is known, experiments give plenty.
    pub shared: Option<String>,
    /// Conditions on the shape, for a kernel that is not told all of it.
    pub require: Vec<String>,
    /// Why a wrong result may be the fault of the description.
    pub doubts: Vec<String>,
    /// Whether it leaves out groups or a dimension that the kernel may be meant for, so that a pass says little.
    pub is_partial: bool,
}

/// A product of expressions, without its ones.
pub fn times(factors: &[&str]) -> String {
    let factors = factors.iter().filter(|factor| **factor != "1").collect_vec();
    let bracket = |factor: &&str| match factor.contains(['/', '+']) && factors.len() > 1 {
        true => format!("({factor})"),
        false => factor.to_string(),
    };
    factors.iter().copied().map(bracket).pad_using(1, |_| "1".into()).join(" * ")
}

impl Description {
    /// One line in one group, in which every count is `size`. The argument `input` holds the line,
    /// and `element` says what a pointer's declared type is taken for.
    pub fn new(
        signature: &Signature,
        input: usize,
        element: impl Fn(Option<Element>) -> Element,
    ) -> Self {
        let mut slots = Vec::new();
        let mut add = |scalars: &[Scalar]| {
            let term = |scalar: Scalar| match scalar {
                Scalar::Bool => "0",
                _ if scalar.is_float() => "1.0",
                _ => "size",
            };
            slots.extend(scalars.iter().map(|&scalar| Slot { scalar, term: term(scalar).into() }));
            slots.len() - scalars.len()..slots.len()
        };
        let args = signature.parameters.iter().enumerate().map(|(at, parameter)| {
            let (role, element, constant) = match &parameter.kind {
                Kind::Global { of, constant } => {
                    (if at == input { Role::In } else { Role::Ones }, element(*of), *constant)
                }
                Kind::Local(of) => {
                    let of = of.filter(|of| of.lanes <= 4);
                    (Role::Local, of.unwrap_or(Scalar::U64.into()), false)
                }
                Kind::Measured(of) if at == input => (Role::In, element(*of), true),
                Kind::Measured(of) => (Role::Ones, element(*of), false),
                Kind::Unused => (Role::Null, Scalar::U32.into(), true),
                Kind::Table(scalars) => (Role::Table(add(scalars)), scalars[0].into(), true),
                Kind::Scalar(scalar) => (Role::Value(add(&[*scalar])), (*scalar).into(), true),
                Kind::Fields(scalars) => (Role::Value(add(scalars)), scalars[0].into(), true),
            };
            let (name, count) = (parameter.name.clone(), "wg".into());
            let is_measured = matches!(parameter.kind, Kind::Measured(_));
            Arg {
                name,
                role,
                element,
                constant,
                is_measured,
                initial: Initial::Poison,
                count,
                guess: None,
            }
        });
        Self {
            args: args.collect(),
            slots,
            op: Operator::default(),
            form: Form::default(),
            gives: Gives::Total,
            results: input,
            cells: "1".into(),
            padded_results: false,
            overwrites: false,
            unaligned: false,
            ends_in_zero: false,
            fails_with_both: false,
            groups: "1".into(),
            grid: None,
            steps: &[],
            shared: None,
            require: Vec::new(),
            doubts: Vec::new(),
            is_partial: false,
        }
    }

    pub fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut changed = self.clone();
        change(&mut changed);
        changed
    }

    pub fn with_term(&self, slot: usize, term: &str) -> Self {
        self.with_terms(&[slot], term)
    }

    pub fn with_terms(&self, slots: &[usize], term: &str) -> Self {
        self.with(|it| slots.iter().for_each(|&slot| it.slots[slot].term = term.into()))
    }

    pub fn with_role(&self, arg: usize, role: Role) -> Self {
        self.with(|it| it.args[arg].role = role)
    }

    /// The description in which this argument says where each segment starts.
    pub fn with_offsets(&self, arg: usize) -> Self {
        Self { form: Form::Segments, ..self.with_role(arg, Role::Offsets) }
    }

    /// The numbers of the arguments that have this role.
    pub fn all(&self, role: &Role) -> Vec<usize> {
        self.args.iter().positions(|arg| arg.role == *role).collect()
    }

    pub fn input(&self) -> usize {
        self.all(&Role::In)[0]
    }

    pub fn element(&self) -> Element {
        self.args[self.input()].element
    }

    /// The type of the results' values.
    pub fn result(&self) -> Element {
        self.all(&Role::Out).first().map_or(self.element(), |&out| self.args[out].element)
    }

    /// The type in which the kernel is taken to accumulate.
    pub fn acc(&self) -> Element {
        match (self.element(), self.result()) {
            (_, result) if result.scalar.is_float() && result.scalar.bytes() == 2 => {
                Element { scalar: Scalar::F32, ..result }
            }
            (_, result) => result,
        }
    }

    /// The numbers of the slots that hold integers.
    pub fn counts(&self) -> Vec<usize> {
        self.slots.iter().positions(Slot::is_count).collect()
    }

    /// Those of them that are not settled.
    pub fn open_counts(&self) -> Vec<usize> {
        self.slots.iter().positions(|slot| slot.is_count() && !slot.is_settled()).collect()
    }

    /// Those of them that are fixed at 1.
    pub fn ones(&self) -> Vec<usize> {
        self.slots.iter().positions(|slot| slot.is_count() && slot.term == "1").collect()
    }

    /// The argument that a slot is passed in.
    pub fn holder(&mut self, slot: usize) -> &mut Arg {
        let holds = |arg: &&mut Arg| matches!(&arg.role, Role::Value(slots) | Role::Table(slots) if slots.contains(&slot));
        self.args.iter_mut().find(holds).expect("every slot is part of an argument")
    }

    /// Whether any slot mentions this word.
    pub fn tells(&self, word: &str) -> bool {
        let words = self.slots.iter().flat_map(|slot| slot.term.split([' ', '(', ')', ',']));
        words.into_iter().contains(word)
    }

    /// The widths in bytes by which a stride may be scaled.
    pub fn widths(&self) -> Vec<String> {
        let widths = [self.element().bytes(), self.args[self.results].element.bytes()];
        widths.iter().filter(|&&bytes| bytes > 1).dedup().map(u64::to_string).collect()
    }

    /// Whether each element has a result.
    pub fn is_each(&self) -> bool {
        !matches!(self.gives, Gives::Total | Gives::All) || self.cells == "size"
    }

    pub fn lines(&self) -> String {
        self.form.lines_text()
    }

    pub fn elements(&self) -> String {
        self.form.elements_text()
    }

    /// The counts that a kernel may compare an index with, from 1 up.
    pub fn bounds(&self) -> Vec<String> {
        let sides = self.form.line_dims().iter().map(Dim::to_string);
        chain!(["1".into()], sides, [self.lines(), "size".into(), self.elements()])
            .unique()
            .collect()
    }

    /// The number of cells of the results, unless they are padded.
    pub fn result_count(&self) -> String {
        if self.is_each() { self.elements() } else { times(&[&self.lines(), &self.cells]) }
    }

    /// An argument's entry in `args`.
    pub fn entry(&self, at: usize) -> String {
        let Arg { role, element, initial, count, .. } = &self.args[at];
        let results = if self.padded_results { "in".into() } else { self.result_count() };
        let initial = match initial {
            Initial::Poison => "",
            Initial::Zero => "=0",
            Initial::Identity => "=identity",
        };
        let typed = |word: &str, usual: Element| match *element == usual {
            true => word.to_owned(),
            false => format!("{word}:{element}"),
        };
        let terms = |slots: &[Slot]| slots.iter().map(|slot| &slot.term).join(", ");
        let field = |slots: &[Slot]| match slots {
            [Slot { scalar, term }] => format!("{term}:{scalar}"),
            _ => format!("[{}]:{}", terms(slots), slots[0].scalar),
        };
        let fields = |slots: &[Slot]| {
            format!("{{{}}}", slots.chunk_by(|a, b| a.scalar == b.scalar).map(field).join(", "))
        };
        match role {
            Role::In if at == self.results => format!("inout[{results}]"),
            Role::In if self.overwrites => "inout[0]".into(),
            Role::In | Role::Second => "in".into(),
            Role::Weight => typed("weight", self.element()),
            Role::Bias => typed("bias", self.element()),
            Role::Offsets => format!("offsets:{element}"),
            Role::Table(slots)
                if self.slots[slots.clone()].iter().any(|it| it.scalar != element.scalar) =>
            {
                format!("[{}]", fields(&self.slots[slots.clone()]))
            }
            Role::Table(slots) => format!("[{}]:{element}", terms(&self.slots[slots.clone()])),
            Role::Ones => format!("tmp:{element}[{count}]=1"),
            Role::Null => "null".into(),
            Role::Out => format!("out[{results}]{initial}"),
            Role::Index => format!("index:{element}[{results}]{initial}"),
            Role::Further(name) => format!("{name}=out:{element}[{}]", self.lines()),
            Role::Scratch => format!("tmp:{element}[{count}]{initial}"),
            Role::Local => format!("{}[{count}]", typed("local", self.acc())),
            Role::Value(slots) if slots.len() == 1 => field(&self.slots[slots.clone()]),
            Role::Value(slots) => fields(&self.slots[slots.clone()]),
        }
    }
}
