//! What the user's flags allow a search or a sweep to try.

use std::collections::BTreeMap;

use crate::model::case::{Case, Variant};
use crate::model::device::{Device, DeviceKind};
use crate::model::element::Element;
use crate::model::input::Input;
use crate::model::operator::{Operator, Reduction};
use crate::model::shape::{Dim, Shape};
use crate::spec::{List, Target};

/// The part of all possible cases that the user asked for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Space {
    pub sizes: Option<List>,
    pub wgs: Option<List>,
    pub rows: Option<List>,
    pub inner: Option<List>,
    /// The values of named dimensions.
    pub dims: BTreeMap<String, List>,
    /// Empty for all, as is `ops`.
    pub types: Vec<Element>,
    pub ops: Vec<Operator>,
    /// Axes that are held fixed, as [`Case::set_axes`] reads them.
    pub axes: String,
    /// The one input to use, as [`Input::parse`] reads it.
    pub input: Option<String>,
    pub max_memory: Option<u64>,
    /// Whether cases run under a sanitizer, and so must be small.
    pub sanitize: bool,
}

impl Space {
    pub fn reductions(&self, target: &Target) -> Vec<Reduction> {
        let wanted = |reduction: &&Reduction| {
            (self.types.is_empty() || self.types.contains(&reduction.element))
                && (self.ops.is_empty() || self.ops.contains(&reduction.op))
        };
        target.reductions().iter().filter(wanted).copied().collect()
    }

    /// The values that the user gave for a dimension.
    pub fn list(&self, dim: Dim) -> Option<&List> {
        match dim {
            Dim::Size => self.sizes.as_ref(),
            Dim::Wg => self.wgs.as_ref(),
            Dim::Rows => self.rows.as_ref(),
            Dim::Inner => self.inner.as_ref(),
            // A target may name a dimension as a preset shape does, and its flag then serves.
            Dim::Named(name) => self.dims.get(name).or_else(|| {
                self.list(Dim::SIDES.into_iter().find(|side| side.to_string() == name)?)
            }),
            Dim::Step | Dim::Pitch | Dim::Pitch2 => None,
        }
    }

    /// Whether a shape is within the user's lists.
    pub fn allows(&self, shape: &Shape) -> bool {
        let presets = Dim::SIDES.into_iter().filter(|&dim| dim == Dim::Wg || !shape.is_named());
        presets
            .chain(shape.dims().filter(|dim| dim.is_named()))
            .all(|dim| self.list(dim).is_none_or(|list| list.contains(shape.get(dim))))
    }

    pub fn allows_wg(&self, wg: u64) -> bool {
        self.wgs.as_ref().is_none_or(|list| list.contains(wg))
    }

    /// The most bytes that the buffers of one case may take. Several workers may share a device.
    pub fn memory_cap(&self, device: &Device) -> u64 {
        let most = if device.kind == DeviceKind::Gpu { u64::MAX } else { 5 << 30 };
        let cap = self.max_memory.unwrap_or((device.global_memory / 4).min(most));
        // The simulator copies the buffers, and keeps for each cell who has accessed it.
        if device.interprets_ptx() { cap / 32 } else { cap }
    }

    /// Says why the fixed axes or input do not suit a target, if they do not.
    pub fn check(&self, target: &Target) -> Result<(), String> {
        for reduction in self.reductions(target) {
            let mut case = Case::blank(
                Variant::new(reduction.element, reduction.op),
                &reduction,
                Shape::new(0, 1),
            );
            case.set_axes(&self.axes)?;
            target.complete(&mut case.variant)?;
            let input =
                self.input.as_ref().map(|text| Input::parse(text, reduction.element.scalar));
            if input.transpose()?.is_some_and(|it| !it.tensors.is_empty()) && !target.is_named() {
                return Err(format!("{} has no named tensors to give inputs to", target.name()));
            }
        }
        Ok(())
    }

    /// Gives a case the axes and the input that the user has fixed. [`check`](Self::check) must come first.
    pub fn fix(&self, case: &mut Case) {
        if !self.axes.is_empty() {
            case.set_axes(&self.axes).expect("the axes were checked");
        }
        if let Some(text) = &self.input {
            case.input =
                Input::parse(text, case.variant.element.scalar).expect("the input was checked");
        }
    }
}
