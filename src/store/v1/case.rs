//! A case and a probe's trial as every file holds them.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::form::{Form, enums, structs, words};
use crate::model::case::{AUTO, Case, DIMS, LARGEST, Variant};
use crate::model::finding::Test;
use crate::model::generated::Generated;
use crate::model::input::Input;
use crate::model::named::{NamedDims, intern};
use crate::model::shape::{self, Dim, LINE_DIMS, Shape};
use crate::model::trial::{Capacity, Cycle, Fill, Kind, Soak, Trial};

/// A whole case, readable and independent of the generator.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredCase {
    pub r#type: String,
    pub op: String,
    pub size: u64,
    pub wg: StoredWg,
    /// This and the dimensions below are left out where they say nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shape: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inner: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pitch: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pitch2: Option<u64>,

    /// Named dimensions, as in `rows=3 n=17`. `size` is then their product.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dims: Option<String>,
    #[serde(default = "zeros")]
    pub input: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub axes: String,
    /// The text of a generated kernel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel: Option<String>,
}

fn zeros() -> String {
    "all 0".into()
}

/// A number, or `"auto"`.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum StoredWg {
    Fixed(u64),
    Word(String),
}

impl Form<Case> for StoredCase {
    fn of(case: &Case) -> Self {
        let Shape { form, size, wg, .. } = case.shape;
        let given = |dim| case.shape.dims().contains(&dim).then(|| case.shape.get(dim));
        let [rows, inner, step, pitch, pitch2] = LINE_DIMS.map(given);
        Self {
            r#type: Form::of(&case.variant.element),
            op: Form::of(&case.variant.op),
            size,
            wg: if wg == AUTO { StoredWg::Word("auto".into()) } else { StoredWg::Fixed(wg) },
            shape: (form != shape::Form::Whole).then(|| String::of(&form)),
            rows,
            inner,
            step,
            pitch,
            pitch2,
            dims: case.shape.is_named().then(|| case.shape.named.to_string()),
            input: case.input_text(),
            axes: case.axes_text(),
            kernel: case.variant.kernel.as_ref().map(|kernel| kernel.text.clone()),
        }
    }

    fn live(self) -> Result<Case, String> {
        let kernel = self.kernel.as_deref().map(|text| Generated::of_text(text).into());
        let variant = Variant { kernel, ..Variant::new(self.r#type.live()?, self.op.live()?) };
        let wg = match self.wg {
            StoredWg::Fixed(wg @ 1..=LARGEST) => wg,
            StoredWg::Word(word) if word == "auto" => AUTO,
            _ => return Err("`wg` must be \"auto\" or a number from 1 to 2^40".into()),
        };
        if self.size > LARGEST {
            return Err("`size` must be at most 2^40".into());
        }
        let input = Input::parse(&self.input, variant.element.scalar)?;
        let form = match (self.shape, self.rows, self.inner) {
            (Some(word), ..) => word.live()?,
            (_, _, Some(_)) => shape::Form::Axis,
            (_, Some(_), _) => shape::Form::Rows,
            _ => shape::Form::Whole,
        };
        let given = [self.rows, self.inner, self.step, self.pitch, self.pitch2];
        let shape = Shape { form, ..Shape::new(self.size, wg) }
            .with_all(LINE_DIMS.into_iter().zip(given))?;
        let named = self.dims.map(|text| {
            let named = text.split_whitespace().try_fold(NamedDims::default(), NamedDims::set);
            named.ok_or("`dims` is written like \"rows=3 n=17\"")
        });
        let shape = named.transpose()?.map_or(shape, |named| Shape::of_named(named, wg));
        let mut case = Case::new(variant, shape, input);
        case.set_axes(&self.axes)?;
        Ok(case)
    }
}

impl From<&Case> for StoredCase {
    fn from(case: &Case) -> Self {
        Self::of(case)
    }
}

/// A trial as it fills the columns of `cases.csv` and the keys of `summary.json`.
impl From<&Trial> for StoredCase {
    fn from(trial: &Trial) -> Self {
        let (r#type, wg) = (Trial::ELEMENT.into(), StoredWg::Word("auto".into()));
        let (op, size, axes) = (trial.op(), trial.size(), trial.axes_text());
        let (shape, rows, inner, step, pitch, pitch2, dims, input, kernel) = Default::default();
        Self {
            r#type,
            op,
            size,
            wg,
            shape,
            rows,
            inner,
            step,
            pitch,
            pitch2,
            dims,
            input,
            axes,
            kernel,
        }
    }
}

impl From<&Test> for StoredCase {
    fn from(test: &Test) -> Self {
        match test {
            Test::Reduction(case) => case.into(),
            Test::Probe(trial) => trial.into(),
        }
    }
}

impl StoredCase {
    /// `rows`, `inner`, `pitch` and `step`, also where they are left out. A probe's trial has none, and nor has
    /// a case with named dimensions.
    pub fn lines(&self) -> [Option<u64>; 4] {
        let (rows, inner) = (self.rows.unwrap_or(1), self.inner.unwrap_or(1));
        let step = self.step.unwrap_or(inner);
        let all = [rows, inner, self.pitch.unwrap_or(self.size.saturating_mul(step)), step];
        all.map(|value| (!self.input.is_empty() && self.dims.is_none()).then_some(value))
    }
}

const PRESET_DIMS: [(Dim, &str); 7] = [
    (Dim::Size, "size"),
    (Dim::Wg, "wg"),
    (Dim::Rows, "rows"),
    (Dim::Inner, "inner"),
    (Dim::Step, "step"),
    (Dim::Pitch, "pitch"),
    (Dim::Pitch2, "pitch2"),
];

impl Form<Dim> for String {
    fn of(dim: &Dim) -> Self {
        let preset = PRESET_DIMS.iter().find(|it| it.0 == *dim);
        preset.map_or_else(|| format!("{DIMS}{dim}"), |it| it.1.into())
    }

    fn live(self) -> Result<Dim, String> {
        let named = || self.strip_prefix(DIMS).map(|name| Dim::Named(intern(name)));
        let preset = PRESET_DIMS.iter().find(|it| it.1 == self).map(|it| it.0);
        preset.or_else(named).ok_or_else(|| format!("`{self}` is not a dimension"))
    }
}

words! {
    shape::Form { Whole = "whole", Rows = "rows", Axis = "axis", Segments = "segments" }
    Kind { Buffer = "buffer", Svm = "svm", Usm = "usm", UsmShared = "usm-shared" }
    Cycle { Chain = "chain", Queues = "queues", Buffers = "buffers" }
}

structs! {
    #[serde(deny_unknown_fields)]
    StoredFill = Fill {
        call: String,
        memory: String,
        size: u64,
        pattern: u64,
        #[serde(default)] offset: u64,
        #[serde(default)] zero: bool,
        #[serde(default)] tight: bool,
    }
    #[serde(deny_unknown_fields)]
    StoredSoak = Soak { cycle: String, memory: String, size: u64 }
    #[serde(deny_unknown_fields)]
    StoredCapacity = Capacity { memory: String, parts: u64, size: u64 }
}

enums! {
    #[serde(untagged)]
    StoredTest = Test { ; Reduction(StoredCase), Probe(StoredTrial) }
    #[serde(rename_all = "lowercase")]
    StoredTrial = Trial { ; Fill(StoredFill), Soak(StoredSoak), Capacity(StoredCapacity) }
}
