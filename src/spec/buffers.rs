//! Lowers a signature's tensors to buffers, and a kernel's numbers to bits.

use itertools::Itertools;

use super::expr::Values;
use super::lower::{Lowering, NO_VALUE, NoPlan, count};
use super::signature::{Dims, Fill, Number, Tensor, Usage};
use crate::model::case::{Case, Poison};
use crate::model::element::{Bits, Element, Scalar};
use crate::model::fused;
use crate::model::input::{Input, Sequence};
use crate::model::operator::{Fold, Gives, POSITION_POISON};
use crate::model::plan::{Buffer, Cells, Contents, Given, Holds};
use crate::model::shape::Shape;

impl Lowering<'_> {
    /// Adds a tensor's buffer to the plan, and the tensor to the plan's inputs or outputs.
    pub(super) fn add(&mut self, tensor: &Tensor, values: &Values) -> Result<Cells, NoPlan> {
        if tensor.axes().is_some() {
            return self.add_tensor(tensor, values, values.shape);
        }
        let element = tensor.element.of(self.reduction);
        let (count, layout) = self.cells(tensor, values)?;
        let contents = self.contents(tensor, element.scalar, values)?;
        let mut buffer = Buffer {
            lead: if tensor.is_operand() { self.case.offset } else { 0 },
            layout,
            poison: self.poison(tensor, element),
            read_only: tensor.usage == Usage::Read,
            ..Buffer::new(tensor.word, element, count, contents)
        };
        if matches!(tensor.fill, Fill::Operand(_) | Fill::Noise(_)) {
            // An unmasked load lands up to a few groups' worth past the end.
            buffer.guard += (4 * self.case.shape.wg).min(1 << 15);
        }
        let (name, buffer) = (tensor.name, self.plan.add(buffer));
        let cells = Cells::of(buffer, count, layout);
        match (tensor.usage, &tensor.dims) {
            (Usage::Write(holds), _) => self.plan.add_output(name, holds, cells),
            (Usage::Read | Usage::Consume, &Dims::Of(span)) => {
                self.plan.inputs.push(Given { name, span, buffer })
            }
            _ => {}
        }
        Ok(cells)
    }

    /// Has the kernel leave an output in the first cells of an input's buffer.
    pub(super) fn add_in_place(
        &mut self,
        output: &Tensor,
        buffer: usize,
        values: &Values,
    ) -> Result<(), NoPlan> {
        let (count, layout) = self.cells(output, values)?;
        let held = &mut self.plan.buffers[buffer];
        if self.launches.is_empty() {
            held.count = held.count.max(count);
        }
        if count > held.count {
            return Err(NO_VALUE);
        } else if held.layout.is_some_and(|own| own.is_padded() && Some(own) != layout) {
            return Err(NoPlan::Excluded("results in a padded input need `inout[in]`"));
        }
        held.layout = held.layout.or(layout);
        self.plan.add_output(output.name, Holds::Values, Cells::of(buffer, count, layout));
        Ok(())
    }

    /// How many cells a tensor has, and where its lines are among them if it has lines.
    fn cells(&self, tensor: &Tensor, values: &Values) -> Result<(u64, Option<Shape>), NoPlan> {
        let operand = if let Fill::Operand(number) = tensor.fill { number } else { 0 };
        let shape = self.case.shape.of_operand(operand);
        let (count, layout) = match &tensor.dims {
            Dims::Of(span) => {
                let (count, layout) = span.within(shape);
                (count, Some(layout))
            }
            Dims::Results if self.reduction.gives == Gives::Total => (shape.lines(), None),
            Dims::Results => (shape.elements(), Some(shape.dense())),
            Dims::Axes(_) => unreachable!("such a tensor has a lowering of its own"),
            Dims::Cells(cells) => (count(cells, values)?, None),
            Dims::Each(cells) => match count(cells, values)? {
                cells if cells < shape.elements() => {
                    return Err(NoPlan::Excluded("there are fewer results than elements"));
                }
                cells => (cells, Some(shape.dense())),
            },
        };
        Ok((count, layout.filter(|_| tensor.usage != Usage::Scratch)))
    }

    fn contents(
        &self,
        tensor: &Tensor,
        scalar: Scalar,
        values: &Values,
    ) -> Result<Contents, NoPlan> {
        let Case { shape, input, .. } = self.case;
        let filled = |number: &Number| match (number, tensor.holds()) {
            (Number::Identity, Some(Holds::Positions)) => Ok(Contents::Filled(scalar.mask())),
            _ => self.bits(number, scalar, values).map(Contents::Filled),
        };
        Ok(match &tensor.fill {
            &Fill::Operand(operand) => Contents::Input { operand },
            Fill::Noise(noise) => {
                Contents::Formula(Input { phase: input.phase, ..noise(scalar).into() }.into())
            }
            Fill::Labels if shape.size.checked_sub(1).is_none_or(|it| it > scalar.highest()) => {
                return Err(NoPlan::Excluded("a line has no position that a label can hold"));
            }
            Fill::Labels => {
                let label = |line| [Sequence::flat(fused::label(input, line, shape.size))];
                let labels = (0..input.patterns as u64).map(label).collect_vec();
                Contents::Formula(Input::of_patterns(&labels).into())
            }
            Fill::Offsets if shape.size > scalar.highest() => {
                return Err(NoPlan::Excluded("the offsets do not fit their type"));
            }
            Fill::Offsets => Contents::Offsets,
            Fill::Value(number) => filled(number)?,
            Fill::Poison if self.leaves_cells && tensor.holds().is_some() => {
                filled(&Number::Identity)?
            }
            Fill::Poison | Fill::Drawn(_) => Contents::Poisoned,
        })
    }

    /// A value that changes the result if the function takes it from around the tensor.
    fn poison(&self, tensor: &Tensor, element: Element) -> Bits {
        let (scalar, kind) = (element.scalar, self.case.poison);
        let [own, in_a_sum] = [self.reduction.op.fold(), Fold::Add]
            .map(|fold| move || fold.poison(scalar, kind == Poison::Nan));
        match (&tensor.fill, tensor.usage, kind) {
            (Fill::Operand(_), _, Poison::Around(bits)) => bits,
            // It differs from the outputs' poison, so that a stray read does not look like a missing write.
            (Fill::Operand(_), ..) => own() ^ if scalar.bytes() > 1 { 2 } else { 0 },
            (Fill::Noise(_), ..) => in_a_sum(),
            // These are used as indexes, and zero does not lead far astray.
            (Fill::Labels | Fill::Offsets, ..) => 0,
            (_, Usage::Write(Holds::Positions), _) => POSITION_POISON & scalar.mask(),
            (_, Usage::Scratch, _) if element != self.reduction.acc => in_a_sum(),
            _ => own(),
        }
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
