//! The kinds of case that a run may be asked to cover.

use std::fmt;

use crate::model::case::{Case, Memory, Standard, Variant, View};
use crate::model::check::Entry;
use crate::model::classes;
use crate::model::element::Element;
use crate::model::named::NamedDims;
use crate::model::operator::Operator;
use crate::model::shape::Dim;

/// A property that a case either has or lacks, such as a type or a padded pitch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Aspect {
    Any,
    Reduction(Element, Operator),
    /// Another aspect, together with a dimension in this class or a higher one.
    AtLeast(Box<Self>, Dim, u64),
    Class(Dim, u64),
    /// The extents of the target's `example`.
    Example(NamedDims),
    Padded(Dim),
    Offset,
    Param(&'static str, i64),
    View(View),
    Memory(Memory),
    Standard(Standard),
    Unoptimised,
    /// A pair for an entry of `invariant`, of this type and operator.
    Pair(Entry, Element, Operator),
}

impl Aspect {
    pub(super) fn at_least(self, dim: Dim, class: u64) -> Self {
        if class == 0 { self } else { Self::AtLeast(Box::new(self), dim, class) }
    }

    /// What it asks for apart from long dimensions.
    pub fn base(&self) -> &Self {
        if let Self::AtLeast(other, ..) = self { other.base() } else { self }
    }

    /// The least and the greatest value of a dimension that it asks for.
    pub(super) fn wanted(&self, dim: Dim) -> Option<(u64, u64)> {
        match *self {
            Self::AtLeast(_, own, class) if own == dim => {
                Some((classes::least_size(class), u64::MAX))
            }
            Self::AtLeast(ref other, ..) => other.wanted(dim),
            Self::Class(own, class) if own == dim => {
                Some((classes::least_size(class), classes::least_size(class + 1) - 1))
            }
            _ => None,
        }
    }

    pub fn holds(&self, case: &Case) -> bool {
        let Case { variant, shape, offset, .. } = case;
        match *self {
            Self::Any => true,
            Self::Reduction(element, op) => (variant.element, variant.op) == (element, op),
            Self::AtLeast(ref other, dim, class) => {
                other.holds(case)
                    && shape.get(dim) >= classes::least_size(class)
                    && shape.elements() > 0
            }
            Self::Class(dim, class) => classes::of(dim, shape.get(dim)) == class,
            Self::Example(named) => shape.named == named,
            Self::Padded(dim) => shape.dims().any(|padded| padded == dim),
            Self::Offset => *offset > 0,
            Self::Param(name, value) => {
                variant.params.iter().any(|param| param.1 == value && param.0 == name)
            }
            Self::View(view) => variant.view == view,
            Self::Memory(memory) => variant.memory == memory,
            Self::Standard(standard) => variant.standard == Some(standard),
            Self::Unoptimised => !variant.optimise,
            Self::Pair(entry, element, op) => {
                case.check.entry() == Some(entry) && Self::Reduction(element, op).holds(case)
            }
        }
    }

    /// Gives a variant as much of this aspect as does not depend on the shape.
    pub(super) fn impose(&self, variant: &mut Variant) {
        match *self.base() {
            Self::Reduction(element, op) | Self::Pair(_, element, op) => {
                (variant.element, variant.op) = (element, op)
            }
            Self::Param(name, value) => {
                variant.params.iter_mut().filter(|it| it.0 == name).for_each(|it| it.1 = value);
            }
            Self::View(view) => variant.view = view,
            Self::Memory(memory) => variant.memory = memory,
            Self::Standard(standard) => variant.standard = Some(standard),
            Self::Unoptimised => variant.optimise = false,
            Self::Any
            | Self::AtLeast(..)
            | Self::Class(..)
            | Self::Example(_)
            | Self::Padded(_)
            | Self::Offset => {}
        }
    }
}

impl fmt::Display for Aspect {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Any => write!(f, "any case"),
            Self::Reduction(element, op) if op.is_unknown() => write!(f, "{element}"),
            Self::Reduction(element, op) => write!(f, "{element} {op}"),
            Self::AtLeast(other, dim, class) => {
                match **other {
                    Self::Any => {}
                    Self::AtLeast(..) => write!(f, "{other} and ")?,
                    _ => write!(f, "{other} with ")?,
                }
                write!(f, "{dim} >= {}", classes::least_size(*class))
            }
            Self::Class(dim, class) => write!(f, "{dim} {}", classes::name(*dim, *class)),
            Self::Example(named) => write!(f, "the example, {named}"),
            Self::Padded(dim) => write!(f, "a padded {dim}"),
            Self::Offset => write!(f, "an offset"),
            Self::Param(name, value) => write!(f, "{name}={value}"),
            Self::View(view) => write!(f, "view={view}"),
            Self::Memory(memory) => write!(f, "memory={memory}"),
            Self::Standard(standard) => write!(f, "std={standard}"),
            Self::Unoptimised => write!(f, "optimise=off"),
            Self::Pair(entry, element, op) => {
                write!(f, "the same bits for any {entry} in {}", Self::Reduction(*element, *op))
            }
        }
    }
}
