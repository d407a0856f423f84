//! What a fused operator is given beside its lines, and what it promises.

use std::path::PathBuf;

use super::element::Scalar;
use super::input::{Base, Input, Noise, Sequence};

/// The `eps` of an input that states none.
pub const USUAL_EPS: f32 = 1e-5;

/// The most further outputs that a kernel may have checked.
pub const MAX_FURTHER: usize = 4;

/// The longest line that a `reference` is given.
pub const MAX_REFERENCE_LENGTH: u64 = 1 << 22;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Eps {
    /// The target does not say, so any up to [`Eps::LARGEST`] is right.
    #[default]
    Unknown,
    Fixed(f64),
    /// The input's, passed in this type.
    Varied(Scalar),
}

impl Eps {
    pub const LARGEST: f64 = 1e-3;

    /// The value for an argument, which has one even if the operator has no use for it.
    pub fn passed(self, input: &Input) -> f64 {
        self.of(input).unwrap_or(USUAL_EPS.into())
    }

    pub fn of(self, input: &Input) -> Option<f64> {
        match self {
            Self::Unknown => None,
            Self::Fixed(eps) => Some(eps),
            Self::Varied(scalar) => {
                let eps = input.eps.map_or(USUAL_EPS, f32::from_bits);
                Some(scalar.float(scalar.of_float(eps.into())))
            }
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Fused {
    /// The types of the weight and of the bias, where there is one.
    pub weight: Option<Scalar>,
    pub bias: Option<Scalar>,
    pub eps: Eps,
    /// A relative error that is allowed on top of what rounding can cause.
    pub tolerance: f64,
    /// Whether the target states `acc`. If not, a 16-bit kernel may well work in f32.
    pub acc_stated: bool,
    /// Whether each step may be rounded to the input's type, though sums are kept in `acc`.
    pub stepwise: bool,
    /// Whether a line may lie far from zero.
    pub shifted: bool,
    /// Whether a norm must be right wherever it fits, even if its squares do not.
    pub rescales: bool,
    /// How many inputs beside the first have a value for each element.
    pub partners: u8,
}

/// Its floats are checked to be finite.
impl Eq for Fused {}

/// Noise around these values that every float type holds exactly.
pub fn noise(scalar: Scalar, seed: u32, around: &[f64]) -> Sequence {
    let fraction = scalar.format().map_or(0, |format| format.fraction_mask());
    let palette = around.iter().map(|&value| scalar.of_float(value)).collect();
    Base::Noise(Noise { seed, mask: fraction ^ fraction >> 7, palette }).into()
}

/// The weights. They start at the input's phase, and none is near zero.
pub fn weights(scalar: Scalar) -> Sequence {
    noise(scalar, 1, &[1.0, -1.0, 0.5, 2.0])
}

pub fn biases(scalar: Scalar) -> Sequence {
    noise(scalar, 2, &[0.25, -0.5, 1.0, -1.0])
}

/// A line's label. Every other one points at a planted element, and the rest at the line's ends.
pub fn label(input: &Input, line: u64, len: u64) -> u64 {
    let turn = line % input.patterns as u64 + input.phase;
    match input.sequence(line, 0).plants(len).first() {
        Some(&(at, _)) if turn % 2 == 1 => at,
        _ if turn % 4 == 2 => 0,
        _ => len.saturating_sub(1),
    }
}

/// A Python function that says what is right.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    /// Where the file was; a built-in's path is relative.
    pub file: PathBuf,
    pub source: String,
    pub name: String,
    /// The name of the output that is not a further one.
    pub output: String,
}
