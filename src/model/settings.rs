//! The settings of a case that have a few named values.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

use crate::model::element::Bits;

/// How OpenCL memory is allocated and passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[derive(Display, EnumString, VariantArray, Serialize, Deserialize)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Memory {
    #[default]
    Buffer,
    Svm,
    Usm,
}

/// How a Python function's input lies in memory. A case of a preset shape has the last three as its
/// padding and its offset, and not as its view.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[derive(Display, EnumString, VariantArray, Serialize, Deserialize)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum View {
    #[default]
    Contiguous,
    /// The first dimension is the one whose elements are adjacent.
    Transposed,
    /// Every row is the same memory.
    Broadcast,
    /// The first columns of longer rows.
    Sliced,
    /// Every few elements of a row.
    Strided,
    Offset,
}

/// A version of OpenCL C.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[derive(Display, EnumString, VariantArray, Serialize, Deserialize)]
#[strum(ascii_case_insensitive)]
pub enum Standard {
    #[strum(to_string = "CL1.2", serialize = "1.2")]
    Cl12,
    #[strum(to_string = "CL2.0", serialize = "2.0")]
    Cl20,
    #[strum(to_string = "CL3.0", serialize = "3.0")]
    Cl30,
}

/// What fills the memory that a kernel must not rely on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Poison {
    /// A value that changes the result.
    #[default]
    Finite,
    /// NaN, which `fmax` hides but a multiplication by zero does not. Integers get a second value.
    Nan,
    /// As `Finite`, but with this value around the input; it tells what a kernel reads there.
    Around(Bits),
}
