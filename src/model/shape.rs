//! The dimensions of a case, and where they put its elements.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

use super::named::NamedDims;

/// The largest dimension that a case may have.
pub const LARGEST: u64 = 1 << 40;

/// The `wg` that lets the runtime choose.
pub const AUTO: u64 = 0;

/// How the elements are split into lines, each of which folds into a result of its own.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    Display,
    EnumString,
    VariantArray,
    Serialize,
    Deserialize
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Form {
    #[default]
    Whole,
    Rows,
    /// A tensor [`rows`, `size`, `inner`], folded along the middle.
    Axis,
    /// `size` elements in all, cut into `rows` runs.
    Segments,
}

/// All that tells one form from another.
struct Preset {
    /// The dimensions of an input, the outermost first.
    input: &'static [Dim],
    /// The dimensions that number the lines.
    lines: &'static [Dim],
    /// The strides that may be longer than their contents need.
    strides: &'static [Dim],
    /// What messages call one line.
    noun: &'static str,
}

impl Form {
    const fn preset(self) -> &'static Preset {
        use Dim::{Inner, Rows, Size, Step};
        const STRIDES: &[Dim] = &Dim::STRIDES;
        match self {
            Self::Whole => &Preset { input: &[Size], lines: &[], strides: &[Step], noun: "line" },
            Self::Rows => {
                &Preset { input: &[Rows, Size], lines: &[Rows], strides: STRIDES, noun: "row" }
            }
            Self::Axis => &Preset {
                input: &[Rows, Size, Inner],
                lines: &[Rows, Inner],
                strides: STRIDES,
                noun: "line",
            },
            Self::Segments => {
                &Preset { input: &[Size], lines: &[Rows], strides: &[], noun: "segment" }
            }
        }
    }

    /// The first form that has all of these dimensions.
    pub fn having(dims: &[Dim]) -> Option<Self> {
        Self::VARIANTS.iter().copied().find(|form| dims.iter().all(|&dim| form.has(dim)))
    }

    /// The dimensions of an input as a dense array, the outermost first.
    pub fn input_dims(self) -> &'static [Dim] {
        self.preset().input
    }

    /// The dimensions that number the lines, which are those of an array of totals.
    pub fn line_dims(self) -> &'static [Dim] {
        self.preset().lines
    }

    /// Whether a case of this form can vary a dimension or a stride.
    pub fn has(self, dim: Dim) -> bool {
        match dim {
            Dim::Size | Dim::Wg => true,
            Dim::Rows | Dim::Inner | Dim::Named(_) => self.line_dims().contains(&dim),
            Dim::Step | Dim::Pitch | Dim::Pitch2 => self.preset().strides.contains(&dim),
        }
    }

    /// Whether there can be more than one line.
    pub fn has_lines(self) -> bool {
        !self.line_dims().is_empty()
    }

    /// Whether the lines share `size` elements among them and differ in length, so that only a table
    /// of offsets says where each one lies.
    pub fn is_ragged(self) -> bool {
        self.input_dims().len() <= self.line_dims().len()
    }

    pub fn line_noun(self) -> &'static str {
        self.preset().noun
    }

    /// The number of lines as an expression, such as `rows * inner`.
    pub fn lines_text(self) -> String {
        if self.has_lines() { self.line_dims().iter().join(" * ") } else { "1".into() }
    }

    /// The number of elements as an expression, such as `rows * size`.
    pub fn elements_text(self) -> String {
        self.input_dims().iter().join(" * ")
    }
}

/// A dimension of a case, by its name in expressions, flags and tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Display)]
#[strum(serialize_all = "lowercase")]
pub enum Dim {
    Size,
    Wg,
    Rows,
    Inner,
    /// One that the target names. `Size` is then the product of those.
    #[strum(to_string = "{0}")]
    Named(&'static str),
    /// Comes before the pitches, which are at least `size * step`.
    Step,
    Pitch,
    /// The pitch of the second input.
    Pitch2,
}

impl Dim {
    /// Those that users choose, and that matrices are laid out by. The others are padding.
    pub const SIDES: [Self; 4] = [Self::Size, Self::Wg, Self::Rows, Self::Inner];
    pub const STRIDES: [Self; 3] = [Self::Step, Self::Pitch, Self::Pitch2];

    pub fn is_named(self) -> bool {
        matches!(self, Self::Named(_))
    }
}

/// The dimensions beside the size and the group size.
pub const LINE_DIMS: [Dim; 5] = [Dim::Rows, Dim::Inner, Dim::Step, Dim::Pitch, Dim::Pitch2];

/// The extents of a case's dimensions. Padding is kept as gaps and not as strides, so that a shape
/// stays legal when a dimension changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape {
    pub form: Form,
    pub size: u64,
    /// The group size, or [`AUTO`].
    pub wg: u64,
    pub rows: u64,
    pub inner: u64,
    /// Unused elements after each run of `inner`.
    pub step_gap: u64,
    /// Unused elements after each row.
    pub pitch_gap: u64,
    /// The same for the second input, if it is not laid out as the first.
    pub pitch2_gap: Option<u64>,
    pub named: NamedDims,
}

impl Shape {
    /// One dense line.
    pub fn new(size: u64, wg: u64) -> Self {
        let (form, pitch2_gap, named) = Default::default();
        Self { form, size, wg, rows: 1, inner: 1, step_gap: 0, pitch_gap: 0, pitch2_gap, named }
    }

    pub fn of_named(named: NamedDims, wg: u64) -> Self {
        Self { named, ..Self::new(named.product(), wg) }
    }

    pub fn is_named(&self) -> bool {
        !self.named.is_empty()
    }

    /// Dense lines of a form. Dimensions that it does not have are 1, whatever is given for them.
    pub fn of(form: Form, [size, wg, rows, inner]: [u64; 4]) -> Self {
        let own = |dim, value| if form.has(dim) { value } else { 1 };
        let (rows, inner) = (own(Dim::Rows, rows), own(Dim::Inner, inner));
        Self { form, rows, inner, ..Self::new(size, wg) }
    }

    /// The lengths of an input as a dense array, the outermost first.
    pub fn extents(&self) -> impl Iterator<Item = u64> {
        self.form.input_dims().iter().map(|&dim| self.get(dim))
    }

    /// This shape with another size and group size. The size of named dimensions stays their product.
    pub fn resized(self, size: u64, wg: u64) -> Self {
        Self { size: if self.is_named() { self.size } else { size }, wg, ..self }
    }

    pub fn step(&self) -> u64 {
        self.inner.saturating_add(self.step_gap)
    }

    /// The elements of a row that lie before its padding.
    fn row_length(&self) -> u64 {
        self.size.saturating_mul(self.step())
    }

    pub fn pitch(&self) -> u64 {
        self.row_length().saturating_add(self.pitch_gap)
    }

    pub fn get(&self, dim: Dim) -> u64 {
        match dim {
            Dim::Size => self.size,
            Dim::Wg => self.wg,
            Dim::Rows => self.rows,
            Dim::Inner => self.inner,
            Dim::Named(name) => self.named.get(name).unwrap_or(1),
            Dim::Step => self.step(),
            Dim::Pitch => self.pitch(),
            Dim::Pitch2 => self.of_operand(1).pitch(),
        }
    }

    /// The shape with one dimension changed, unless a step or pitch would make elements overlap.
    /// Changing another dimension keeps the padding.
    pub fn with(mut self, dim: Dim, value: u64) -> Option<Self> {
        match dim {
            Dim::Size if self.is_named() => return None,
            Dim::Size => self.size = value,
            Dim::Named(name) => {
                let named = self.named.map(|own, old| if own == name { value } else { old });
                self = Self::of_named(named, self.wg);
            }
            Dim::Wg => self.wg = value,
            Dim::Rows => self.rows = value,
            Dim::Inner => self.inner = value,
            Dim::Step => self.step_gap = value.checked_sub(self.inner)?,
            Dim::Pitch => self.pitch_gap = value.checked_sub(self.row_length())?,
            Dim::Pitch2 => {
                let gap = value.checked_sub(self.row_length())?;
                self.pitch2_gap = (gap != self.pitch_gap).then_some(gap);
            }
        }
        Some(self)
    }

    /// The shape with the dimensions that are given, which come in the order of [`LINE_DIMS`].
    pub fn with_all(
        self,
        given: impl IntoIterator<Item = (Dim, Option<u64>)>,
    ) -> Result<Self, String> {
        let mut given = given.into_iter().filter_map(|(dim, value)| Some((dim, value?)));
        given.try_fold(self, |shape, (dim, value)| {
            let least = shape.least(dim);
            let changed = shape.with(dim, value).filter(|_| (least..=LARGEST).contains(&value));
            changed.ok_or_else(|| format!("`{dim}` is {value}, and must be from {least} to 2^40"))
        })
    }

    /// The dimensions that describe this shape: those of its form, and the strides that are padded.
    pub fn dims(&self) -> impl Iterator<Item = Dim> + use<> {
        let shape = *self;
        let gaps = [shape.step_gap != 0, shape.pitch_gap != 0, shape.pitch2_gap.is_some()];
        let sides = Dim::SIDES.into_iter().filter(move |&dim| shape.form.has(dim));
        let padded = Dim::STRIDES.into_iter().zip(gaps).filter(|it| it.1).map(|it| it.0);
        sides.chain(shape.named.names().iter().copied().map(Dim::Named)).chain(padded)
    }

    pub fn lines(&self) -> u64 {
        self.rows.saturating_mul(self.inner)
    }

    /// The elements of a line; for segments, as many as each has when they are cut evenly.
    pub fn line_length(&self) -> u64 {
        if self.form.is_ragged() {
            (self.size / self.rows.max(1)).max(self.size.min(1))
        } else {
            self.size
        }
    }

    /// The elements of all lines.
    pub fn elements(&self) -> u64 {
        if self.form.is_ragged() { self.size } else { self.lines().saturating_mul(self.size) }
    }

    /// The elements of a buffer that holds the lines, padding included.
    pub fn extent(&self) -> u64 {
        if self.form.is_ragged() { self.size } else { self.rows.saturating_mul(self.pitch()) }
    }

    /// How large the shape is to run: its longer buffer, or its lines if those are more.
    pub fn bulk(&self) -> u64 {
        self.extent().max(self.of_operand(1).extent()).max(self.lines())
    }

    /// The least value that a dimension may have beside the others.
    pub fn least(&self, dim: Dim) -> u64 {
        match dim {
            Dim::Size | Dim::Rows => 0,
            Dim::Wg | Dim::Inner | Dim::Named(_) => 1,
            Dim::Step => self.inner,
            Dim::Pitch | Dim::Pitch2 => self.row_length(),
        }
    }

    /// Orders shapes from the simplest on. A group size that the runtime chooses comes last.
    pub fn rank(&self) -> impl Ord + use<> {
        let padding = (self.step_gap, self.pitch_gap, self.pitch2_gap);
        let wg = self.wg.wrapping_sub(1);
        (self.elements(), self.lines(), self.size, self.inner, self.named, wg, padding)
    }

    pub fn is_padded(&self) -> bool {
        self.extent() != self.elements()
    }

    pub fn dense(self) -> Self {
        Self { step_gap: 0, pitch_gap: 0, pitch2_gap: None, ..self }
    }

    /// The shape that `cells` partial results make, if each line's lie side by side.
    pub fn of_partials(self, cells: u64) -> Self {
        let form = if self.form.is_ragged() { Form::Rows } else { self.form };
        Self { form, size: cells.checked_div(self.lines()).unwrap_or(0), ..self.dense() }
    }

    /// The shape of an array that has one cell for each of these lines.
    pub fn of_totals(self) -> Self {
        Self::of(Form::Rows, [1, 1, self.lines(), 1])
    }

    /// The layout of the first input or the second.
    pub fn of_operand(self, operand: usize) -> Self {
        let own = self.pitch2_gap.filter(|_| operand == 1);
        Self { pitch_gap: own.unwrap_or(self.pitch_gap), pitch2_gap: None, ..self }
    }
}

/// A group size as people write it.
pub fn show_wg(wg: u64) -> String {
    if wg == AUTO { "auto".into() } else { wg.to_string() }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.is_named() {
            let all = self.named.iter().chain((self.wg != AUTO).then_some(("wg", self.wg)));
            return all.format_with(", ", |it, f| f(&format_args!("{} {}", it.0, it.1))).fmt(f);
        }
        write!(f, "size {}, wg {}", self.size, show_wg(self.wg))?;
        self.dims().skip(2).try_for_each(|dim| write!(f, ", {dim} {}", self.get(dim)))
    }
}
