//! Lowers a case's arguments to buffers and values.

use super::argument::{Count, Number, Role};
use super::expr::Values;
use super::lower::{Lowering, NO_VALUE, NoPlan, count};
use super::poison;
use crate::model::case::{AUTO, Case, Poison};
use crate::model::element::{Bits, Element, Scalar};
use crate::model::fused;
use crate::model::input::{Input, Sequence};
use crate::model::operator::Operator;
use crate::model::plan::{Buffer, Cells, Contents, GUARD_BYTES};
use crate::model::shape::{Form, Shape};

/// An unmasked load lands up to a few groups' worth past the end.
fn input_guard(shape: &Shape, element: Element) -> u64 {
    (4 * shape.wg).min(1 << 15) + GUARD_BYTES.div_ceil(element.bytes())
}

impl Lowering<'_> {
    fn push(&mut self, buffer: Buffer) -> usize {
        self.plan.buffers.push(buffer);
        self.plan.buffers.len() - 1
    }

    /// Adds an operand. With `results`, the kernel may write to it, and it has that many cells at least.
    pub(super) fn add_input(&mut self, operand: usize, results: Option<u64>) -> usize {
        let Case { shape, offset, poison, .. } = *self.case;
        let (element, layout) = (self.reduction.element, shape.of_operand(operand));
        self.push(Buffer {
            role: if results.is_some() { "inout" } else { "in" },
            element,
            lead: offset,
            count: layout.extent().max(results.unwrap_or(0)),
            guard: input_guard(&shape, element),
            contents: Contents::Input { operand },
            layout: Some(layout),
            poison: match poison {
                Poison::Around(bits) => bits,
                // Unlike the outputs' poison, so that a stray read does not look like a missing write.
                kind => {
                    poison::value(self.reduction.op, element.scalar, kind)
                        ^ if element.scalar.bytes() > 1 { 2 } else { 0 }
                }
            },
            read_only: results.is_none(),
        })
    }

    /// How many cells a buffer needs, and where its lines are if each element has a cell.
    pub(super) fn cells(
        &self,
        cells: &Count,
        values: &Values,
    ) -> Result<(u64, Option<Shape>), NoPlan> {
        let shape = self.case.shape.of_operand(0);
        match cells {
            Count::Cells(cells) => Ok((count(cells, values)?, None)),
            Count::AsInput => Ok((shape.extent(), Some(shape))),
            Count::Each(cells) => match count(cells, values)? {
                cells if cells < shape.elements() => {
                    Err(NoPlan::Excluded("there are fewer results than elements"))
                }
                cells => Ok((cells, Some(shape.dense()))),
            },
        }
    }

    pub(super) fn add_global(
        &mut self,
        role: Role,
        element: Element,
        cells: &Count,
        initial: Option<&Number>,
        values: &Values,
    ) -> Result<Cells, NoPlan> {
        let (op, scalar) = (self.reduction.op, element.scalar);
        let (count, layout) = self.cells(cells, values)?;
        let layout = layout.filter(|_| role != Role::Tmp);
        // How many groups the runtime makes is not known, so some cells stay unwritten.
        let unknown = self.case.shape.wg == AUTO && role != Role::Tmp && self.target.is_single();
        let contents = match initial.or(unknown.then_some(&Number::Identity)) {
            None => Contents::Poisoned,
            Some(Number::Identity) if role == Role::Index => Contents::Filled(scalar.mask()),
            Some(number) => Contents::Filled(self.bits(number, scalar, values)?),
        };
        let (role, poison) = match role {
            Role::Out | Role::Further => ("out", poison::value(op, scalar, self.case.poison)),
            Role::Index => ("index", poison::POSITION & scalar.mask()),
            Role::Tmp if element == self.reduction.acc => {
                ("tmp", poison::value(op, scalar, self.case.poison))
            }
            Role::Tmp => ("tmp", poison::value(Operator::Sum, scalar, self.case.poison)),
        };
        let guard = GUARD_BYTES.div_ceil(element.bytes());
        let buffer = self.push(Buffer {
            role,
            element,
            lead: 0,
            count,
            guard,
            contents,
            layout,
            poison,
            read_only: false,
        });
        Ok(Cells::of(buffer, count, layout))
    }

    /// Adds a buffer that the kernel must not change. What it reads past the end is zero, which is
    /// not far from anything if it is taken for an offset.
    fn add_table(
        &mut self,
        role: &'static str,
        element: Element,
        count: u64,
        contents: Contents,
    ) -> usize {
        let layout = (contents == Contents::Offsets).then_some(self.case.shape);
        let guard = GUARD_BYTES.div_ceil(element.bytes());
        self.push(Buffer {
            role,
            element,
            lead: 0,
            count,
            guard,
            contents,
            layout,
            poison: 0,
            read_only: true,
        })
    }

    pub(super) fn add_offsets(&mut self, element: Element) -> Result<usize, NoPlan> {
        let Shape { size, rows, .. } = self.case.shape;
        if size > element.scalar.highest() {
            return Err(NoPlan::Excluded("the offsets do not fit their type"));
        }
        Ok(self.add_table("offsets", element, rows + 1, Contents::Offsets))
    }

    /// Adds a weight or a bias, which is guarded as an input is.
    pub(super) fn add_factors(&mut self, role: &'static str, element: Element) -> usize {
        let Case { shape, ref input, poison, .. } = *self.case;
        let scalar = element.scalar;
        let sequence =
            if role == "weight" { fused::weights(scalar) } else { fused::biases(scalar) };
        self.push(Buffer {
            role,
            element,
            lead: 0,
            count: shape.size,
            guard: input_guard(&shape, element),
            contents: Contents::Formula(Input { phase: input.phase, ..sequence.into() }.into()),
            layout: Some(Shape::new(shape.size, 1)),
            poison: poison::value(Operator::Sum, scalar, poison),
            read_only: true,
        })
    }

    pub(super) fn add_labels(&mut self, element: Element) -> Result<usize, NoPlan> {
        let Case { shape, input, .. } = self.case;
        if shape.size.checked_sub(1).is_none_or(|last| last > element.scalar.highest()) {
            return Err(NoPlan::Excluded("a line has no position that a label can hold"));
        }
        let label = |line| [Sequence::flat(fused::label(input, line, shape.size))];
        let labels = Input::of_patterns(&(0..input.patterns as u64).map(label).collect::<Vec<_>>());
        let buffer =
            self.add_table("label", element, shape.lines(), Contents::Formula(labels.into()));
        self.plan.buffers[buffer].layout =
            Some(Shape { form: Form::Rows, rows: shape.lines(), ..Shape::new(1, 1) });
        Ok(buffer)
    }

    pub(super) fn add_array(
        &mut self,
        element: Element,
        numbers: &[Number],
        values: &Values,
    ) -> Result<usize, NoPlan> {
        let listed = numbers.iter().map(|number| self.scalar(number, element.scalar, values));
        let contents = Contents::Listed(listed.collect::<Result<_, _>>()?);
        Ok(self.add_table("array", element, numbers.len() as u64, contents))
    }

    fn bits(&self, number: &Number, scalar: Scalar, values: &Values) -> Result<Bits, NoPlan> {
        let reduction = self.reduction;
        Ok(match (number, self.case.input.start) {
            (Number::Expr(expr), _) => scalar.of_integer(expr.eval(values).ok_or(NO_VALUE)?.into()),
            (Number::Fraction(value), _) => scalar.of_float(*value),
            (Number::Eps, _) => scalar.of_float(reduction.fused.eps.passed(&self.case.input)),
            (Number::Start, Some(start)) => reduction.element.scalar.convert(start, scalar),
            (Number::Start | Number::Identity, _) => {
                reduction.op.identity(scalar, reduction.infinities)
            }
        })
    }

    /// The bits of a value that the kernel is told, which must fit its type.
    pub(super) fn scalar(
        &self,
        number: &Number,
        scalar: Scalar,
        values: &Values,
    ) -> Result<Bits, NoPlan> {
        let value = match number {
            Number::Expr(expr) if !scalar.is_float() => {
                i128::from(expr.eval(values).ok_or(NO_VALUE)?)
            }
            _ => return self.bits(number, scalar, values),
        };
        let bits = scalar.of_integer(value);
        if value > scalar.integer(bits) {
            return Err(NoPlan::Excluded("a scalar argument does not fit its type"));
        }
        Ok(bits)
    }
}
