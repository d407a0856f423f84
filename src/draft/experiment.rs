//! Turns a description and a shape into one launch, and its buffers back into numbers.

use itertools::Itertools;

use super::data::{self, Flavour};
use super::description::{Arg, Description, Initial, Role, Slot};
use super::magnitudes;
use super::predict::{Operands, Predictor};
use crate::backend::observe::{Change, Passed, RawLaunch};
use crate::generate::seeded;
use crate::model::device::Device;
use crate::model::element::{Bits, Element};
use crate::model::plan::struct_bytes;
use crate::model::shape::{Form, Shape};
use crate::spec::{Expr, Values};

/// The cells that every buffer has beyond twice the input's, for accesses that go astray.
const SPARE_CELLS: u64 = 6000;
const SPARE_SEGMENTS: u64 = 4;

/// The local memory that experiments give, in all, while its need is not known.
const PLENTY: u64 = 32 << 10;

/// The shape of an experiment, and where its input starts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub shape: Shape,
    pub offset: u64,
}

impl From<Shape> for Point {
    fn from(shape: Shape) -> Self {
        Self { shape, offset: 0 }
    }
}

impl Point {
    /// Where a line starts and how long it is, in a buffer that has this `layout`.
    pub fn span(layout: &Shape, line: u64) -> (u64, u64) {
        if layout.form != Form::Segments {
            return (line / layout.inner * layout.pitch() + line % layout.inner, layout.size);
        }
        let bound = |line: u64| line.min(layout.rows) * layout.size / layout.rows;
        (bound(line), bound(line + 1) - bound(line))
    }

    /// The value of an expression here.
    pub fn value(&self, description: &Description, text: &str) -> Option<u64> {
        let names = ["steps".to_owned()];
        let params = [(names[0].clone(), description.steps.last().copied().unwrap_or(1))];
        let values = Values { offset: self.offset, params: &params, ..Values::of(&self.shape) };
        let count = |text, values| Expr::parse(text, &names).ok()?.count(&values);
        count(text, Values { groups: count(&description.groups, values)?, ..values })
    }
}

/// What the input holds.
#[derive(Clone, Copy, Debug)]
pub enum Fill {
    /// The same kind of value everywhere, since it is not known where the kernel reads.
    Everywhere(Flavour),
    /// Lines that suit the operator, and loud values around them.
    Lines { turn: u64 },
    /// Lines that hold little but this value.
    Planted(f64),
}

/// A global buffer before and after a launch. Only the first component of a vector is looked at.
#[derive(Clone, Debug)]
pub struct Cells {
    element: Element,
    before: Vec<Bits>,
    rest: Bits,
    after: Vec<Bits>,
    pub written_before_start: bool,
}

impl Cells {
    fn new(element: Element, before: Vec<Bits>, rest: Bits) -> Self {
        Self { element, before, rest, after: Vec::new(), written_before_start: false }
    }

    fn of_values(element: Element, values: &[f64], rest: f64) -> Self {
        let bits = |&value: &f64| element.scalar.of_float(value);
        Self::new(element, values.iter().map(bits).collect(), bits(&rest))
    }

    /// The cells that were given values of their own.
    pub fn given(&self) -> u64 {
        self.before.len() as u64
    }

    fn before(&self, at: u64) -> Bits {
        self.before.get(at as usize).copied().unwrap_or(self.rest)
    }

    pub fn after(&self, at: u64) -> Bits {
        self.after.get(at as usize).copied().unwrap_or_else(|| self.before(at))
    }

    pub fn is_changed(&self, at: u64) -> bool {
        self.after(at) != self.before(at)
    }

    /// How many cells changed.
    pub fn changes(&self) -> usize {
        (0..self.after.len() as u64).filter(|&at| self.is_changed(at)).count()
    }

    /// The cells up to the last that changed.
    pub fn written(&self) -> &[Bits] {
        &self.after
    }

    fn passed(&self, cells: u64) -> Passed {
        let (scalar, slots) = (self.element.scalar, self.element.slots());
        let mut head = Vec::with_capacity(self.before.len() * self.element.bytes() as usize);
        for &bits in &self.before {
            for slot in 0..slots {
                let bytes = if slot == 0 { bits } else { self.rest }.to_le_bytes();
                head.extend_from_slice(&bytes[..scalar.bytes() as usize]);
            }
        }
        let rest = self.rest * (u64::MAX / (u64::MAX >> (64 - scalar.width())));
        Passed::Buffer { head, rest, bytes: cells.max(self.given()) * self.element.bytes() }
    }

    fn record(&mut self, change: &Change) {
        let (scalar, width) = (self.element.scalar, self.element.bytes() as usize);
        self.after = change.bytes.chunks(width).map(|cell| scalar.read(cell)).collect();
        let last = (0..self.after.len()).rfind(|&at| self.is_changed(at as u64));
        self.after.truncate(last.map_or(0, |last| last + 1));
        self.written_before_start = change.before_start;
    }
}

/// One launch of a description.
#[derive(Clone)]
pub struct Experiment {
    pub point: Point,
    pub fill: Fill,
    /// For each argument, its cells; none if it is no global buffer.
    pub buffers: Vec<Cells>,
    pub slots: Vec<Bits>,
}

fn slot_bits(description: &Description, point: &Point, slot: &Slot) -> Option<Bits> {
    let (op, scalar) = (description.op, slot.scalar);
    Some(match slot.term.as_str() {
        "eps" => scalar.of_float(data::EPS),
        "identity" => op.identity(scalar, true),
        "start" => scalar.of_float(data::loud(op, description.element().scalar)),
        term => match term.parse() {
            Ok(constant) => scalar.of_float(constant),
            Err(_) => scalar.of_integer(
                point
                    .value(description, term)
                    .filter(|&it| it > 0 || term.contains("offset"))?
                    .into(),
            ),
        },
    })
}

impl Experiment {
    /// `None` if an expression has no value at the point, or is zero, which might be a loop's step.
    pub fn new(description: &Description, point: Point, fill: Fill) -> Option<Self> {
        let slots = description.slots.iter().map(|slot| slot_bits(description, &point, slot));
        let mut experiment =
            Self { point, fill, buffers: Vec::new(), slots: slots.collect::<Option<_>>()? };
        let buffers = description.args.iter().map(|arg| experiment.cells(description, arg));
        experiment.buffers = buffers.collect();
        Some(experiment)
    }

    fn input(&self, description: &Description) -> Cells {
        let (Point { shape, offset }, element) = (self.point, description.element());
        let (op, scalar) = (description.op, element.scalar);
        let elements: &dyn Fn(u64, usize) -> Vec<f64> = match self.fill {
            Fill::Lines { turn } => &move |line, length| data::line(op, scalar, length, line, turn),
            Fill::Planted(value) => &move |_, length| magnitudes::line(op, length, value),
            Fill::Everywhere(flavour) => {
                // A short line is looked for at steps of up to twice its length.
                let count = if shape.size <= 16 { 40 * shape.size } else { 4 * shape.size };
                let mut values = flavour.values(scalar, count as usize);
                if description.ends_in_zero {
                    values[shape.size as usize - 1] = 0.0;
                }
                return Cells::of_values(element, &values, 3.0);
            }
        };
        let loud = data::loud(op, scalar);
        let mut values = vec![loud; (offset + shape.extent()) as usize];
        for line in 0..shape.lines() {
            let (first, length) = Point::span(&shape, line);
            for (at, value) in (0..).zip(elements(line, length as usize)) {
                let is_zero = description.ends_in_zero && at + 1 == length;
                values[(offset + first + at * shape.step()) as usize] =
                    if is_zero { 0.0 } else { value };
            }
        }
        Cells::of_values(element, &values, loud)
    }

    fn cells(&self, description: &Description, arg: &Arg) -> Cells {
        let (element, scalar, shape) = (arg.element, arg.element.scalar, &self.point.shape);
        let flat = |bits| Cells::new(element, Vec::new(), bits);
        let noise = |seed: u64, count: u64| {
            let rng = &mut seeded([seed]);
            Cells::of_values(
                element,
                &(0..count).map(|_| data::ordinary(scalar, rng)).collect_vec(),
                1.0,
            )
        };
        let turn = match self.fill {
            Fill::Everywhere(flavour) => flavour as u64,
            Fill::Lines { turn } => turn,
            Fill::Planted(_) => 0,
        };
        match (&arg.role, arg.initial) {
            (Role::In, _) => self.input(description),
            (Role::Second, _) => noise(1, self.point.offset + shape.extent()),
            (Role::Weight, _) => noise(2, shape.size),
            (Role::Bias, _) => noise(3, shape.size),
            (Role::Offsets, _) => {
                // A kernel that takes too many segments finds short ones, and shows in its results.
                let bounds = (0..shape.rows).map(|line| Point::span(shape, line).0);
                let bounds = bounds.chain(shape.size..shape.size + SPARE_SEGMENTS);
                Cells::new(element, bounds.collect(), shape.size + SPARE_SEGMENTS)
            }
            (Role::Table(slots), _) => Cells::new(element, self.slots[slots.clone()].into(), 0),
            (Role::Ones, Initial::Zero) => flat(0),
            (Role::Ones | Role::Null | Role::Local | Role::Value(_), _) => {
                flat(scalar.of_integer(1))
            }
            (_, Initial::Zero) => flat(0),
            (_, Initial::Identity) => flat(description.op.identity(scalar, true)),
            // Poison is high and low by turns, so that neither extreme can build on it.
            _ if scalar.is_float() => flat(scalar.of_float([776.0, -776.0][turn as usize % 2])),
            (Role::Index, _) => flat(scalar.highest() - 1),
            _ => flat([scalar.highest(), scalar.lowest() + 1][turn as usize % 2]),
        }
    }

    pub fn launch(
        &self,
        description: &Description,
        device: &Device,
        shares: bool,
    ) -> Option<RawLaunch> {
        let count = |text: &str| self.point.value(description, text).filter(|&count| count > 0);
        let (groups, shape) = (count("groups")?, &self.point.shape);
        let cells = 2 * shape.extent().max(count(&description.result_count())?) + SPARE_CELLS;
        let plenty = PLENTY.min(device.local_memory / 2);
        let locals = description.all(&Role::Local).len() as u64;
        let passed = |(arg, buffer): (&Arg, &Cells)| match &arg.role {
            Role::Null => Passed::Null,
            Role::Local => Passed::Local(plenty / locals / 256 * 256),
            Role::Value(slots) => {
                let field = |slot: usize| (description.slots[slot].scalar, self.slots[slot]);
                Passed::Value(struct_bytes(&slots.clone().map(field).collect_vec()))
            }
            _ => buffer.passed(cells),
        };
        Some(RawLaunch {
            grid: match &description.grid {
                Some([x, y]) => [count(x)?, count(y)?],
                None => [groups, 1],
            },
            wg: shape.wg,
            shared: match &description.shared {
                Some(cells) => count(cells)? * description.acc().bytes(),
                None => plenty * u64::from(shares),
            },
            args: description.args.iter().zip(&self.buffers).map(passed).collect(),
        })
    }

    pub fn record(&mut self, changes: &[Change]) {
        self.buffers.iter_mut().zip(changes).for_each(|(cells, change)| cells.record(change));
    }

    /// The line of `length` elements that are `step` apart from `first` on.
    pub fn operands(
        &self,
        description: &Description,
        first: u64,
        step: u64,
        length: u64,
    ) -> Operands {
        let read = |role: Role, first: u64, step: u64| match description.all(&role)[..] {
            [at] => {
                let cells = &self.buffers[at];
                (0..length)
                    .map(|i| cells.element.scalar.float(cells.before(first + i * step)))
                    .collect()
            }
            _ => Vec::new(),
        };
        let scalar = description.element().scalar;
        Operands {
            x: read(Role::In, first, step),
            y: read(Role::Second, first, step),
            weight: read(Role::Weight, 0, 1),
            bias: read(Role::Bias, 0, 1),
            start: description.tells("start").then(|| data::loud(description.op, scalar)),
        }
    }
}

/// The predictor for one of a description's buffers.
pub fn predictor(description: &Description, arg: usize) -> Predictor {
    let (input, output) = (description.element().scalar, description.args[arg].element.scalar);
    Predictor { op: description.op, input, output, planted: None }
}
