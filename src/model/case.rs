//! One test of a target, and the text in which it is stored.

use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::model::check::Check;
use crate::model::device::Device;
use crate::model::element::Element;
use crate::model::generated::Generated;
use crate::model::input::{Base, Input, Sequence};
use crate::model::named::{self, intern};
use crate::model::operator::{Operator, Reduction};
pub use crate::model::settings::{Memory, Poison, Standard, View};
use crate::model::shape::Shape;
pub use crate::model::shape::{AUTO, LARGEST, show_wg};

/// The most often that a case may be repeated.
pub const MAX_REPEATS: u32 = 100_000;

/// What stands before a named dimension where it is written among others' names, as in `dims.n=17`.
pub const DIMS: &str = "dims.";

/// The parameter that every shader has, for its subgroup size, and the values that Vulkan's devices have.
pub const SUBGROUP: &str = "subgroup";
pub const SUBGROUPS: [i64; 6] = [4, 8, 16, 32, 64, 128];

pub type Params = named::Pairs<i64>;

/// The axes of a case that decide what is built and which worker runs it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Variant {
    pub element: Element,
    pub op: Operator,
    /// The values of the target's `params`.
    #[serde(deserialize_with = "named::read_pairs")]
    pub params: Params,
    pub optimise: bool,
    pub standard: Option<Standard>,
    /// Whether PoCL compiles the kernel again for each group size, as it does by default.
    pub specialise: bool,
    pub memory: Memory,
    pub view: View,
    /// The kernel, if the target generates them.
    pub kernel: Option<Arc<Generated>>,
}

impl Variant {
    /// A variant with every other axis as users have it by default.
    pub fn new(element: Element, op: Operator) -> Self {
        let (params, memory) = (Params::new(), Memory::Buffer);
        Self {
            element,
            op,
            params,
            optimise: true,
            standard: None,
            specialise: true,
            memory,
            view: View::Contiguous,
            kernel: None,
        }
    }

    pub fn subgroup(&self) -> Option<u64> {
        self.params.iter().find(|param| param.0 == SUBGROUP).map(|param| param.1 as u64)
    }

    /// Takes the nearest subgroup size that a device has.
    pub fn suit_to(&mut self, device: &Device) {
        for (_, size) in self.params.iter_mut().filter(|param| param.0 == SUBGROUP) {
            *size = device.nearest_subgroup(*size as u64).map_or(*size, |it| it as i64);
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Case {
    pub variant: Variant,
    pub shape: Shape,
    /// Elements between the start of the allocation and the start of the input.
    pub offset: u64,
    pub input: Input,
    pub poison: Poison,
    /// How often the case is launched; its verdict is the worst of them.
    pub repeats: u32,
    pub check: Check,
}

impl Case {
    pub fn input_bytes(&self) -> u64 {
        let Variant { element, op, .. } = self.variant;
        self.shape.bulk().saturating_mul(element.bytes() * op.operands() as u64)
    }

    pub fn new(variant: Variant, shape: Shape, input: Input) -> Self {
        Self {
            variant,
            shape,
            offset: 0,
            input,
            poison: Poison::Finite,
            repeats: 1,
            check: Check::Oracle,
        }
    }

    /// A case of this shape whose input changes nothing.
    pub fn blank(variant: Variant, reduction: &Reduction, shape: Shape) -> Self {
        Self::new(variant, shape, Sequence::flat(reduction.neutral()).into())
    }

    pub fn with_shape(&self, shape: Shape) -> Self {
        Self { shape, ..self.clone() }
    }

    pub fn resized(&self, size: u64, wg: u64) -> Self {
        self.with_shape(self.shape.resized(size, wg))
    }

    pub fn with_input(&self, input: impl Into<Input>) -> Self {
        Self { input: input.into(), variant: self.variant.clone(), ..*self }
    }

    /// Keeps only as much of the input as the view can show.
    pub fn fit_to_view(&mut self) {
        if self.variant.view == View::Broadcast && !self.shape.is_named() {
            self.input = self.input.first_patterns(1);
        }
    }

    /// Gives a short input as its values, in place of a formula.
    pub fn spell_out(&mut self) {
        let (size, scalar, phase) =
            (self.shape.size, self.variant.element.scalar, self.input.phase);
        if size <= 32 && !self.shape.is_named() {
            for stream in
                self.input.streams.iter_mut().filter(|it| !matches!(it.base, Base::Flat(_)))
            {
                *stream = match size {
                    ..=1 => Sequence::flat(stream.at(scalar, phase, 0)),
                    _ => Sequence::flat(0)
                        .with((0..size).map(|at| (at, stream.at(scalar, phase, at)))),
                };
            }
            // Weights and biases are noise too, and follow the phase.
            self.input.phase *= u64::from(self.variant.op.is_fused());
        }
    }

    pub fn input_text(&self) -> String {
        self.input.show(self.variant.element.scalar, self.shape.size)
    }

    /// The axes that are not at their defaults, such as `offset=1 optimise=off vector=4`.
    pub fn axes_text(&self) -> String {
        let variant = &self.variant;
        let poison = match self.poison {
            Poison::Finite => None,
            Poison::Nan => Some("poison=nan".into()),
            Poison::Around(bits) => Some(format!("around={}", variant.element.scalar.show(bits))),
        };
        let axes = [
            (self.offset != 0).then(|| format!("offset={}", self.offset)),
            poison,
            (self.repeats != 1).then(|| format!("repeats={}", self.repeats)),
            (!variant.optimise).then(|| "optimise=off".into()),
            variant.standard.map(|standard| format!("std={standard}")),
            (!variant.specialise).then(|| "specialise=off".into()),
            (variant.memory != Memory::Buffer).then(|| format!("memory={}", variant.memory)),
            (variant.view != View::Contiguous).then(|| format!("view={}", variant.view)),
            self.versus_text().map(|text| format!("versus={text}")),
        ];
        let params = variant.params.iter().map(|(name, value)| format!("{name}={value}"));
        params.chain(axes.into_iter().flatten()).join(" ")
    }

    /// The same axes, and the padding too, as `--axes` takes them.
    pub fn axes_and_gaps(&self) -> String {
        let Shape { step_gap, pitch_gap, pitch2_gap, .. } = self.shape;
        let given = |gap| (gap > 0).then_some(gap);
        let gaps = [("step", given(step_gap)), ("pitch", given(pitch_gap)), ("pitch2", pitch2_gap)];
        let gaps = gaps.into_iter().filter_map(|(dim, gap)| Some(format!("{dim}-gap={}", gap?)));
        [self.axes_text()].into_iter().chain(gaps).join(" ").trim_start().into()
    }

    /// Sets the axes named in text as [`axes_and_gaps`](Self::axes_and_gaps) writes it.
    pub fn set_axes(&mut self, text: &str) -> Result<(), String> {
        for axis in text.split([' ', ',']).filter(|axis| !axis.is_empty()) {
            self.set_axis(axis).ok_or_else(|| {
                format!(
                    "`{axis}` is not an axis; write offset=N, poison=nan, repeats=N, optimise=off, \
                     std=CL2.0, specialise=off, memory=svm, view=transposed, versus=rows:1, pitch-gap=N, step-gap=N, or PARAM=N"
                )
            })?;
        }
        Ok(())
    }

    fn set_axis(&mut self, axis: &str) -> Option<()> {
        let variant = &mut self.variant;
        let gap = |value: &str| value.parse().ok().filter(|&gap| gap <= LARGEST);
        if let Some(extent) = axis.strip_prefix(DIMS) {
            self.shape = Shape::of_named(self.shape.named.set(extent)?, self.shape.wg);
            return Some(());
        }
        match axis.split_once('=')? {
            ("offset", value) => self.offset = value.parse().ok().filter(|&n| n <= 1 << 20)?,
            ("repeats", value) => {
                self.repeats = value.parse().ok().filter(|n| (1..=MAX_REPEATS).contains(n))?;
            }
            ("step-gap", value) => self.shape.step_gap = gap(value)?,
            ("pitch-gap", value) => self.shape.pitch_gap = gap(value)?,
            ("pitch2-gap", value) => self.shape.pitch2_gap = Some(gap(value)?),
            ("poison", "nan") => self.poison = Poison::Nan,
            ("poison", "finite") => self.poison = Poison::Finite,
            ("around", value) => {
                self.poison = Poison::Around(variant.element.scalar.parse(value).ok()?)
            }
            ("optimise", value @ ("on" | "off")) => variant.optimise = value == "on",
            ("specialise", value @ ("on" | "off")) => variant.specialise = value == "on",
            ("std", value) => variant.standard = Some(value.parse().ok()?),
            ("view", value) if value.parse::<i64>().is_err() => {
                variant.view = value.parse().ok()?
            }
            ("versus", value) if value.parse::<i64>().is_err() => self.check = Check::parse(value)?,
            ("memory", value) => variant.memory = value.parse().ok()?,
            (name, value) => {
                let value = value.parse().ok()?;
                match variant.params.iter_mut().find(|param| param.0 == name) {
                    Some(param) => param.1 = value,
                    None => variant.params.push((intern(name), value)),
                }
            }
        }
        Some(())
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Variant { element, op, .. } = &self.variant;
        match self.shape.is_named() || op.is_unknown() {
            true => write!(f, "{element}, {}", self.shape)?,
            false => write!(f, "{element} {op}, {}", self.shape)?,
        }
        let axes = self.axes_text();
        if axes.is_empty() { Ok(()) } else { write!(f, " ({axes})") }
    }
}
