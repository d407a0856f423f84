//! Lowers the tensors of a target that names its dimensions.

use itertools::Itertools;
use smallvec::{SmallVec, smallvec};

use super::expr::{Expr, Values, Var};
use super::lower::{Lowering, NO_VALUE, NoPlan, count};
use super::signature::{Fill, Number, Tensor, Usage};
use crate::model::case::{Poison, View};
use crate::model::element::{Bits, Scalar};
use crate::model::input::{Base, Input, Sequence};
use crate::model::plan::{Buffer, Cells, Contents, Holds};
use crate::model::shape::{Dim, Shape};
use crate::model::tensor::{
    Axis, MAX_REFERENCE_ELEMENTS, PlannedTensor, Role, UPSTREAM, UPSTREAM_PERIOD,
};

const TOO_LARGE: NoPlan = NoPlan::Excluded("a reference is given tensors of at most 2^24 elements");

/// How many slices take turns in a giant case. An odd number keeps a slice from looking like the one
/// that lies a power of two away.
const TURNS: [u64; 7] = [7, 5, 3, 11, 13, 2, 1];

fn largest(tensors: &[Tensor], values: &Values) -> Option<u64> {
    let elements = |axes: &[Expr]| {
        axes.iter().try_fold(1u64, |all, axis| all.checked_mul(axis.count(values)?))
    };
    tensors
        .iter()
        .filter_map(Tensor::axes)
        .map(elements)
        .try_fold(0, |most, own| Some(own?.max(most)))
}

/// The shape on which the reference runs. For a giant case, that has only a few slices along one dimension.
pub fn block(inputs: &[Tensor], values: &Values) -> Result<Shape, NoPlan> {
    let shape = values.shape;
    let fewer = shape.named.iter().filter_map(|(name, value)| {
        shape.with(Dim::Named(name), TURNS.into_iter().find(|&turns| value.is_multiple_of(turns))?)
    });
    let fits = |&shape: &Shape| {
        largest(inputs, &Values { shape, ..*values }).is_some_and(|it| it <= MAX_REFERENCE_ELEMENTS)
    };
    largest(inputs, values).ok_or(NO_VALUE)?;
    [shape].into_iter().chain(fewer).find(fits).ok_or(TOO_LARGE)
}

impl Lowering<'_> {
    /// Adds a tensor whose buffer has the extents of `block`, unless an earlier kernel has had it.
    pub(super) fn add_tensor(
        &mut self,
        tensor: &Tensor,
        values: &Values,
        block: Shape,
    ) -> Result<Cells, NoPlan> {
        if let Some(known) = self.plan.tensors.iter().find(|it| it.name == tensor.name) {
            return Ok(Cells::of(known.buffer, known.count(), None));
        }
        let axis = |expr: &Expr| {
            let dim =
                if let Expr::Var(Var::Dim(Dim::Named(name))) = expr { Some(*name) } else { None };
            Ok(Axis {
                len: count(expr, &Values { shape: block, ..*values })?,
                full: count(expr, values)?,
                dim,
            })
        };
        let axes: SmallVec<[Axis; 4]> =
            tensor.axes().unwrap_or_default().iter().map(axis).try_collect()?;
        let role = match tensor.usage {
            Usage::Read => Role::In,
            Usage::Consume => Role::InOut,
            Usage::Write(_) | Usage::Scratch => Role::Out,
        };
        let scalar = tensor.element.of(self.reduction).scalar;
        let mut planned = self.planned(tensor.name, role, scalar, axes);
        let mut repeated = planned.axes.iter().filter(|axis| axis.full != axis.len);
        let tiles = repeated.next().is_none_or(|it| it.full.is_multiple_of(it.len))
            && repeated.next().is_none();
        if planned.count() > MAX_REFERENCE_ELEMENTS || !tiles {
            return Err(TOO_LARGE);
        } else if block != values.shape && planned.view != View::Contiguous {
            return Err(NoPlan::Excluded("a giant tensor is contiguous"));
        }
        let (contents, layout) = match &tensor.fill {
            Fill::Drawn(ranges) => {
                planned.ranges = self.ranges(ranges, values)?;
                self.drawn(&planned)
            }
            Fill::Value(number) => (Contents::Filled(self.scalar(number, scalar, values)?), None),
            _ => (Contents::Poisoned, None),
        };
        Ok(self.add_planned(planned, contents, layout))
    }

    /// Adds the values from which an adapter makes the gradient that a backward pass starts from.
    /// They and their poison suit the narrowest output.
    pub(super) fn add_upstream(&mut self) {
        let axes = smallvec![Axis { len: UPSTREAM_PERIOD, full: UPSTREAM_PERIOD, dim: None }];
        let planned = self.planned(UPSTREAM, Role::Upstream, Scalar::F16, axes);
        let own = self.case.input.tensor(UPSTREAM).map(|it| it.lines.stream(0).base.clone());
        let base = Sequence::from(own.unwrap_or(Base::Flat(1f64.to_bits())));
        let lines = planned.converted(&base.into(), UPSTREAM_PERIOD);
        self.add_planned(
            planned,
            Contents::Formula(lines.into()),
            Some(Shape::new(UPSTREAM_PERIOD, 1)),
        );
    }

    fn planned(
        &self,
        name: &'static str,
        role: Role,
        scalar: Scalar,
        axes: SmallVec<[Axis; 4]>,
    ) -> PlannedTensor {
        let usual = if role == Role::Upstream { View::Contiguous } else { self.case.variant.view };
        let view = self.case.input.tensor(name).and_then(|it| it.view).unwrap_or(usual);
        PlannedTensor {
            name,
            role,
            buffer: self.plan.buffers.len(),
            scalar,
            axes,
            view,
            ranges: Vec::new(),
        }
    }

    fn add_planned(
        &mut self,
        tensor: PlannedTensor,
        contents: Contents,
        layout: Option<Shape>,
    ) -> Cells {
        let word = if tensor.is_input() { "in" } else { "out" };
        let mut buffer = Buffer {
            layout,
            poison: self.tensor_poison(&tensor),
            read_only: tensor.role == Role::In,
            lead: if tensor.is_input() { self.case.offset } else { 0 },
            ..Buffer::new(word, tensor.scalar.into(), tensor.count(), contents)
        };
        // An unmasked access lands up to a few groups' worth past the end.
        buffer.guard += (4 * self.case.shape.wg).min(1 << 15);
        let cells = Cells::of(self.plan.add(buffer), tensor.count(), None);
        if matches!(tensor.role, Role::Out | Role::InOut) {
            self.plan.add_output(tensor.name, Holds::Named, cells);
        }
        self.plan.tensors.push(tensor);
        cells
    }

    fn ranges(&self, ranges: &[[Number; 2]], values: &Values) -> Result<Vec<[f64; 2]>, NoPlan> {
        let end = |number: &Number| self.scalar(number, Scalar::F64, values).map(f64::from_bits);
        let all: Vec<_> =
            ranges.iter().map(|[low, high]| Ok([end(low)?, end(high)?])).try_collect()?;
        match all.into_iter().filter(|[low, high]| low <= high).collect_vec() {
            open if open.is_empty() && !ranges.is_empty() => {
                Err(NoPlan::Excluded("an input's range is empty"))
            }
            open => Ok(open),
        }
    }

    fn drawn(&self, tensor: &PlannedTensor) -> (Contents, Option<Shape>) {
        let (input, scalar) = (&self.case.input, self.case.variant.element.scalar);
        let unlisted = || match input.stream(0).base {
            Base::Flat(bits) if input.tensors.is_empty() => scalar.float(bits),
            _ => 1.0,
        };
        let flat = Input::from(Sequence::flat(unlisted().to_bits()));
        let (axis, lines) = input.tensor(tensor.name).map_or((0, &flat), |it| (it.axis, &it.lines));
        let layout = tensor.layout(axis);
        (Contents::Formula(tensor.converted(lines, layout.size).into()), Some(layout))
    }

    /// A value that spoils a result. That of an input differs from that of an output, so that a stray
    /// read does not look like a missing write.
    fn tensor_poison(&self, tensor: &PlannedTensor) -> Bits {
        let (scalar, size) = (tensor.scalar, if tensor.is_input() { 1.0 } else { -0.875 });
        let highest = scalar.float(scalar.highest());
        match self.case.poison {
            // It may be used as an index, and this does not lead far astray.
            _ if !scalar.is_float() && !tensor.ranges.is_empty() => tensor.nearest(0.0),
            Poison::Around(bits) if tensor.is_input() => {
                self.case.variant.element.scalar.convert(bits, scalar)
            }
            Poison::Nan if scalar.is_float() => scalar.of_float(f64::NAN),
            _ => scalar.of_float(size * (0.75 * highest).clamp(1.0, 3e9)),
        }
    }
}
