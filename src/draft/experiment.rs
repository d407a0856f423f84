//! Turns a description and a shape into one launch, and its buffers back into numbers.

use super::data::{self, Flavour};
use super::description::{Arg, Description, Initial, Role, Slot};
use crate::generate::seeded;
use crate::model::device::Device;
use crate::model::element::Bits;
use crate::model::operator::Operands;
use crate::model::plan::{self, Geometry};
use crate::model::shape::Shape;
use crate::spec::{Expr, Names, Values};
use crate::worker::experiment::{Changes, Listed, RawLaunch};

/// The cells that every buffer has beyond twice the input's, for accesses that go astray.
const SPARE_CELLS: u64 = 6000;
/// The cells of a table of dimensions. Every device takes a uniform buffer of this size.
const TABLE_CELLS: u64 = 2048;
const SPARE_SEGMENTS: u64 = 4;

/// The local memory that experiments give, in all, while its need is not known.
const PLENTY: u64 = 32 << 10;

/// A *point* is where a description is tried: a shape, and the offset at which the input starts.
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
        if !layout.form.is_ragged() {
            return (line / layout.inner * layout.pitch() + line % layout.inner, layout.size);
        }
        let bound = |line: u64| line.min(layout.rows) * layout.size / layout.rows;
        (bound(line), bound(line + 1) - bound(line))
    }

    /// The value of an expression here.
    pub fn value(&self, description: &Description, text: &str) -> Option<u64> {
        let names = ["steps".to_owned()];
        let params = [("steps", description.steps.last().copied().unwrap_or(1))];
        let values = Values { offset: self.offset, params: &params, ..Values::of(&self.shape) };
        let count = |text, values| Expr::parse(text, Names::of_params(&names)).ok()?.count(&values);
        count(text, Values { groups: count(&description.groups, values)?, ..values })
    }
}

/// What the input holds.
#[derive(Clone, Copy, Debug)]
pub enum Data {
    /// The same kind of value everywhere, since it is not known where the kernel reads.
    Everywhere(Flavour),
    /// Lines that suit the operator, and loud values around them.
    Lines { turn: u64 },
}

/// A global buffer before and after a launch. Only the first component of a vector is looked at.
#[derive(Clone, Debug)]
pub struct Cells {
    before: Listed,
    after: Vec<Bits>,
}

impl Cells {
    /// The cells that were given values of their own.
    pub fn given(&self) -> u64 {
        self.before.head.len() as u64
    }

    pub fn after(&self, at: u64) -> Bits {
        self.after.get(at as usize).copied().unwrap_or_else(|| self.before.at(at))
    }

    pub fn is_changed(&self, at: u64) -> bool {
        self.after(at) != self.before.at(at)
    }

    /// How many cells changed.
    pub fn changes(&self) -> usize {
        (0..self.after.len() as u64).filter(|&at| self.is_changed(at)).count()
    }

    /// The cells up to the last that changed.
    pub fn written(&self) -> &[Bits] {
        &self.after
    }
}

/// One launch of a description.
#[derive(Clone)]
pub struct Experiment {
    pub point: Point,
    pub data: Data,
    /// The cells of each argument. Those of one that is no global buffer never change.
    pub buffers: Vec<Cells>,
    pub slots: Vec<Bits>,
    /// Whether the kernel wrote just outside a buffer.
    pub overran: bool,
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
    pub fn new(description: &Description, point: Point, data: Data) -> Option<Self> {
        let slots = description.slots.iter().map(|slot| slot_bits(description, &point, slot));
        let slots = slots.collect::<Option<_>>()?;
        let mut experiment = Self { point, data, buffers: Vec::new(), slots, overran: false };
        let results = point.value(description, &description.result_count()).filter(|&it| it > 0)?;
        let count = 2 * point.shape.extent().max(results) + SPARE_CELLS;
        let cells = |arg: &Arg| {
            let (mut head, rest) = experiment.contents(description, arg);
            let count = match arg.role {
                Role::In | Role::Second if arg.is_measured => point.offset + point.shape.extent(),
                Role::Table(_) => TABLE_CELLS,
                _ => count.max(head.len() as u64),
            };
            head.truncate(count as usize);
            Cells { before: Listed { element: arg.element, count, head, rest }, after: Vec::new() }
        };
        experiment.buffers = description.args.iter().map(cells).collect();
        Some(experiment)
    }

    /// The first values of the input, and the value of all others.
    fn input(&self, description: &Description) -> (Vec<f64>, f64) {
        let Point { shape, offset } = self.point;
        let (op, scalar) = (description.op, description.element().scalar);
        let turn = match self.data {
            Data::Lines { turn } => turn,
            Data::Everywhere(flavour) => {
                // A short line is looked for at steps of up to twice its length.
                let count = if shape.size <= 16 { 40 * shape.size } else { 4 * shape.size };
                let mut values = flavour.values(scalar, count as usize);
                if description.ends_in_zero {
                    values[shape.size as usize - 1] = 0.0;
                }
                return (values, 3.0);
            }
        };
        let loud = data::loud(op, scalar);
        let mut values = vec![loud; (offset + shape.extent()) as usize];
        for line in 0..shape.lines() {
            let (first, length) = Point::span(&shape, line);
            for (at, value) in (0..).zip(data::line(op, scalar, length as usize, line, turn)) {
                let is_zero = description.ends_in_zero && at + 1 == length;
                values[(offset + first + at * shape.step()) as usize] =
                    if is_zero { 0.0 } else { value };
            }
        }
        (values, loud)
    }

    /// The first cells of an argument before the launch, and the value of all others.
    fn contents(&self, description: &Description, arg: &Arg) -> (Vec<Bits>, Bits) {
        let (scalar, shape) = (arg.element.scalar, &self.point.shape);
        let flat = |bits| (Vec::new(), bits);
        let bits = |(head, rest): (Vec<f64>, f64)| {
            (head.into_iter().map(|value| scalar.of_float(value)).collect(), scalar.of_float(rest))
        };
        let noise = |seed: u64, count: u64| {
            let rng = &mut seeded([seed]);
            bits(((0..count).map(|_| data::ordinary(scalar, rng)).collect(), 1.0))
        };
        let turn = match self.data {
            Data::Everywhere(flavour) => flavour as u64,
            Data::Lines { turn } => turn,
        };
        match (&arg.role, arg.initial) {
            (Role::In, _) => bits(self.input(description)),
            (Role::Second, _) => noise(1, self.point.offset + shape.extent()),
            (Role::Weight, _) => noise(2, shape.size),
            (Role::Bias, _) => noise(3, shape.size),
            (Role::Offsets, _) => {
                // A kernel that takes too many segments finds short ones, and shows in its results.
                let bounds = (0..shape.rows).map(|line| Point::span(shape, line).0);
                let bounds = bounds.chain(shape.size..shape.size + SPARE_SEGMENTS);
                (bounds.collect(), shape.size + SPARE_SEGMENTS)
            }
            (Role::Table(slots), _) => (self.slots[slots.clone()].into(), 0),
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
        let (wg, plenty) = (self.point.shape.wg, PLENTY.min(device.local_memory / 2));
        let locals = description.all(&Role::Local).len() as u64;
        let mut buffers = Vec::new();
        let arg = |(arg, cells): (&Arg, &Cells)| match &arg.role {
            Role::Null => plan::Arg::Null,
            Role::Local => plan::Arg::Local { bytes: plenty / locals / 256 * 256 },
            Role::Value(slots) => {
                let field = |slot: usize| (description.slots[slot].scalar, self.slots[slot]);
                plan::Arg::Struct(slots.clone().map(field).collect())
            }
            _ => {
                buffers.push(cells.before.clone());
                plan::Arg::Buffer { buffer: buffers.len() - 1, skip: 0 }
            }
        };
        let args = description.args.iter().zip(&self.buffers).map(arg).collect();
        let geometry = match &description.grid {
            Some([x, y]) => {
                let items = [count(x)? * wg, count(y)?, 1];
                Geometry {
                    dimensions: 1 + usize::from(items[1] > 1),
                    items,
                    block: Some([wg, 1, 1]),
                }
            }
            None => Geometry::linear(count("groups")?, wg),
        };
        let shared = match &description.shared {
            Some(cells) => count(cells)? * description.acc().bytes(),
            None => plenty * u64::from(shares),
        };
        Some(RawLaunch { buffers, geometry, shared, args })
    }

    pub fn record(&mut self, description: &Description, changes: Changes) {
        let is_buffer = |arg: &Arg| !matches!(arg.role, Role::Null | Role::Local | Role::Value(_));
        let buffers = self.buffers.iter_mut().zip(&description.args).filter(|it| is_buffer(it.1));
        buffers.zip(changes.buffers).for_each(|((cells, _), after)| cells.after = after);
        self.overran = changes.overran;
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
                let cells = &self.buffers[at].before;
                (0..length)
                    .map(|i| cells.element.scalar.float(cells.at(first + i * step)))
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
            eps: data::EPS,
        }
    }
}
