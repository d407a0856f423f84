//! A case and a probe's trial as every file holds them.

use serde::{Deserialize, Serialize};

use super::form::{Form, enums, structs, words};
use crate::model::case::{AUTO, Case, LARGEST, Variant};
use crate::model::finding::Test;
use crate::model::input::Input;
use crate::model::shape::Shape;
use crate::model::trial::{Capacity, Cycle, Fill, Kind, Soak, Trial};

/// A whole case, readable and independent of the generator.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredCase {
    pub r#type: String,
    pub op: String,
    pub size: u64,
    pub wg: StoredWg,
    #[serde(default = "zeros")]
    pub input: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub axes: String,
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
        let Shape { size, wg } = case.shape;
        Self {
            r#type: case.variant.element.to_string(),
            op: case.variant.op.to_string(),
            size,
            wg: if wg == AUTO { StoredWg::Word("auto".into()) } else { StoredWg::Fixed(wg) },
            input: case.input_text(),
            axes: case.axes_text(),
        }
    }

    fn live(self) -> Result<Case, String> {
        let variant = Variant::new(self.r#type.parse()?, self.op.parse()?);
        let wg = match self.wg {
            StoredWg::Fixed(wg @ 1..=LARGEST) => wg,
            StoredWg::Word(word) if word == "auto" => AUTO,
            _ => return Err("`wg` must be \"auto\" or a number from 1 to 2^40".into()),
        };
        if self.size > LARGEST {
            return Err("`size` must be at most 2^40".into());
        }
        let input = Input::parse(&self.input, variant.element.scalar)?;
        let mut case = Case::new(variant, Shape::new(self.size, wg), input);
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
        Self { r#type, op, size, wg, input: String::new(), axes }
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

words! {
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
