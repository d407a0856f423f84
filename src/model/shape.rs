//! The dimensions of a case, and where they put its elements.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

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

/// A dimension of a case, by its name in expressions, flags and tables.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Display,
    EnumString,
    VariantArray,
    Serialize,
    Deserialize
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Dim {
    Size,
    Wg,
    Rows,
    Inner,
    /// Comes before the pitches, which are at least `size * step`.
    Step,
    Pitch,
    /// The pitch of the second input.
    Pitch2,
}

impl Dim {
    /// Those that users choose, and that matrices are laid out by. The others are padding.
    pub const SIDES: [Self; 4] = [Self::Size, Self::Wg, Self::Rows, Self::Inner];
}

/// The dimensions beside the size and the group size.
pub const LINE_DIMS: [Dim; 5] = [Dim::Rows, Dim::Inner, Dim::Step, Dim::Pitch, Dim::Pitch2];

/// Padding is held apart from the dimensions, so that a shape stays legal when they change.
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
}

impl Shape {
    /// One dense line.
    pub fn new(size: u64, wg: u64) -> Self {
        let (form, pitch2_gap) = (Form::Whole, None);
        Self { form, size, wg, rows: 1, inner: 1, step_gap: 0, pitch_gap: 0, pitch2_gap }
    }

    /// This shape with another size and group size.
    pub fn resized(self, size: u64, wg: u64) -> Self {
        Self { size, wg, ..self }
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
            Dim::Step => self.step(),
            Dim::Pitch => self.pitch(),
            Dim::Pitch2 => self.of_operand(1).pitch(),
        }
    }

    /// The shape with one dimension changed, unless a step or pitch would make elements overlap.
    /// Changing another dimension keeps the padding.
    pub fn with(mut self, dim: Dim, value: u64) -> Option<Self> {
        match dim {
            Dim::Size => self.size = value,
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

    /// The dimensions that say something about this shape: those of its form, and the padded ones.
    pub fn dims(&self) -> impl Iterator<Item = Dim> + use<> {
        let shape = *self;
        Dim::VARIANTS.iter().copied().filter(move |dim| match dim {
            Dim::Size | Dim::Wg => true,
            Dim::Rows => shape.form != Form::Whole,
            Dim::Inner => shape.form == Form::Axis,
            Dim::Step => shape.step_gap != 0,
            Dim::Pitch => shape.pitch_gap != 0,
            Dim::Pitch2 => shape.pitch2_gap.is_some(),
        })
    }

    pub fn lines(&self) -> u64 {
        self.rows.saturating_mul(self.inner)
    }

    /// The elements of a line; for segments, as many as each has when they are cut evenly.
    pub fn line_length(&self) -> u64 {
        if self.form == Form::Segments {
            (self.size / self.rows.max(1)).max(self.size.min(1))
        } else {
            self.size
        }
    }

    /// The elements of all lines.
    pub fn elements(&self) -> u64 {
        if self.form == Form::Segments { self.size } else { self.lines().saturating_mul(self.size) }
    }

    /// The elements of a buffer that holds the lines, padding included.
    pub fn extent(&self) -> u64 {
        if self.form == Form::Segments { self.size } else { self.rows.saturating_mul(self.pitch()) }
    }

    /// How large the shape is to run: its longer buffer, or its lines if those are more.
    pub fn bulk(&self) -> u64 {
        self.extent().max(self.of_operand(1).extent()).max(self.lines())
    }

    /// The least value that a dimension may have beside the others.
    pub fn least(&self, dim: Dim) -> u64 {
        match dim {
            Dim::Size | Dim::Rows => 0,
            Dim::Wg | Dim::Inner => 1,
            Dim::Step => self.inner,
            Dim::Pitch | Dim::Pitch2 => self.row_length(),
        }
    }

    /// Orders shapes from the simplest on. A group size that the runtime chooses comes last.
    pub fn rank(&self) -> impl Ord + use<> {
        let padding = (self.step_gap, self.pitch_gap, self.pitch2_gap);
        (self.elements(), self.lines(), self.size, self.inner, self.wg.wrapping_sub(1), padding)
    }

    pub fn is_padded(&self) -> bool {
        self.extent() != self.elements()
    }

    pub fn dense(self) -> Self {
        Self { step_gap: 0, pitch_gap: 0, pitch2_gap: None, ..self }
    }

    /// The shape that `cells` partial results make, if each line's lie side by side.
    pub fn of_partials(self, cells: u64) -> Self {
        let form = if self.form == Form::Segments { Form::Rows } else { self.form };
        Self { form, size: cells.checked_div(self.lines()).unwrap_or(0), ..self.dense() }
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
        write!(f, "size {}, wg {}", self.size, show_wg(self.wg))?;
        self.dims().skip(2).try_for_each(|dim| write!(f, ", {dim} {}", self.get(dim)))
    }
}
