//! What the function under test takes and gives, whether kernels or a library compute it.

use super::expr::Expr;
use crate::model::element::{Element, Scalar};
use crate::model::fused;
use crate::model::input::Sequence;
use crate::model::operator::{Operator, Reduction};
use crate::model::plan::{Holds, Span};
use crate::model::shape::Dim;

#[derive(Debug)]
pub struct Signature {
    /// The dimensions that its cases may vary, in order.
    pub dims: Vec<Dim>,
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
    /// The type in which it is given `eps`, if it is.
    pub eps: Option<TypeName>,
}

impl Signature {
    /// How many inputs have a value for each element.
    pub fn operands(&self) -> usize {
        self.inputs.iter().filter(|input| input.is_operand()).count()
    }

    pub fn takes(&self, span: Span) -> bool {
        self.inputs.iter().any(|input| input.dims == Dims::Of(span))
    }

    pub fn giving(&self, holds: Holds) -> impl Iterator<Item = &Tensor> {
        self.outputs.iter().filter(move |output| output.holds() == Some(holds))
    }
}

#[derive(Clone, Debug)]
pub struct Tensor {
    /// The name by which a library or a `reference` knows it.
    pub name: &'static str,
    /// The word for it in `args`, which messages and reproducers show.
    pub word: &'static str,
    pub element: TypeName,
    pub dims: Dims,
    pub fill: Fill,
    pub usage: Usage,
    /// A library has a call for each operator, and passes a tensor only to those that use it.
    pub used_by: fn(Operator) -> bool,
}

/// A tensor's type: a fixed one, or one that changes with the case.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TypeName {
    Input,
    Acc,
    Result,
    Fixed(Element),
}

impl TypeName {
    pub fn of(self, reduction: &Reduction) -> Element {
        match self {
            Self::Input => reduction.element,
            Self::Acc => reduction.acc,
            Self::Result => reduction.result,
            Self::Fixed(element) => element,
        }
    }
}

/// How many cells a tensor has, and where they lie.
#[derive(Clone, Debug, PartialEq)]
pub enum Dims {
    /// Dimensions of the case. Elements have its padding too.
    Of(Span),
    /// One cell for each line or for each element, whichever the operator gives, with no padding.
    Results,
    /// This many cells, of which each line has an equal share.
    Cells(Expr),
    /// This many cells, of which the first hold a result for each element, with no padding.
    Each(Expr),
    /// A dense array with these extents.
    Axes(Vec<Expr>),
}

impl Dims {
    pub fn expr(&self) -> Option<&Expr> {
        match self {
            Self::Cells(expr) | Self::Each(expr) => Some(expr),
            Self::Of(_) | Self::Results | Self::Axes(_) => None,
        }
    }
}

/// What a tensor holds before the function runs.
#[derive(Clone, Debug)]
pub enum Fill {
    /// The case's input of this number.
    Operand(usize),
    /// This sequence, from the case's phase on.
    Noise(fn(Scalar) -> Sequence),
    /// A position within each line.
    Labels,
    /// Where each line starts, and where the last one ends.
    Offsets,
    /// The case's tensor of its name, within these ranges if there are any.
    Drawn(Vec<[Number; 2]>),
    Value(Number),
    Poison,
}

/// A value that a kernel is given, or that a tensor starts with.
#[derive(Clone, Debug, PartialEq)]
pub enum Number {
    Expr(Expr),
    Fraction(f64),
    Identity,
    /// The input's `start`.
    Start,
    /// The target's `eps`, or else the input's.
    Eps,
}

/// What the function may do with a tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Usage {
    Read,
    /// It reads the tensor, and may then overwrite it.
    Consume,
    /// It keeps there whatever it likes.
    Scratch,
    Write(Holds),
}

impl Tensor {
    fn input(word: &'static str, element: TypeName, span: Span, fill: Fill) -> Self {
        let (dims, usage) = (Dims::Of(span), Usage::Read);
        Self { name: word, word, element, dims, fill, usage, used_by: |_| true }
    }

    pub fn operand(number: usize) -> Self {
        let name = if number == 0 { "x" } else { "y" };
        Self { name, ..Self::input("in", TypeName::Input, Span::Elements, Fill::Operand(number)) }
    }

    pub fn offsets(element: TypeName) -> Self {
        Self::input("offsets", element, Span::Bounds, Fill::Offsets)
    }

    pub fn weight(element: TypeName) -> Self {
        Self::input("weight", element, Span::Positions, Fill::Noise(fused::weights))
    }

    pub fn bias(element: TypeName) -> Self {
        Self::input("bias", element, Span::Positions, Fill::Noise(fused::biases))
    }

    pub fn label(element: TypeName) -> Self {
        Self::input("label", element, Span::Lines, Fill::Labels)
    }

    /// A tensor that the function writes, and that starts as poison.
    pub fn written(word: &'static str, usage: Usage, element: TypeName, dims: Dims) -> Self {
        Self { name: word, word, element, dims, fill: Fill::Poison, usage, used_by: |_| true }
    }

    pub fn is_operand(&self) -> bool {
        matches!(self.fill, Fill::Operand(_))
    }

    /// The extents of a tensor of named dimensions.
    pub fn axes(&self) -> Option<&[Expr]> {
        if let Dims::Axes(axes) = &self.dims { Some(axes) } else { None }
    }

    pub fn is_input(&self) -> bool {
        matches!(self.usage, Usage::Read | Usage::Consume)
    }

    /// What its cells mean, if it is an output.
    pub fn holds(&self) -> Option<Holds> {
        if let Usage::Write(holds) = self.usage { Some(holds) } else { None }
    }
}
