//! The words for types, operators and verdicts in files, whatever they are called elsewhere.

use std::sync::LazyLock;

use foldhash::HashMap;

use super::form::{Form, words};
use crate::model::element::{Element, Scalar};
use crate::model::operator::Operator;
use crate::model::outcome::Verdict;
use crate::model::tensor::Subject;
use crate::model::trial::Probe;

words! {
    Scalar {
        I8 = "i8", U8 = "u8", I16 = "i16", U16 = "u16", I32 = "i32", U32 = "u32", I64 = "i64",
        U64 = "u64", F16 = "f16", Bf16 = "bf16", F32 = "f32", F64 = "f64", Bool = "bool",
        F8E4M3 = "f8e4m3", F8E5M2 = "f8e5m2",
    }
    Verdict {
        Excluded = "excluded", Unsupported = "unsupported", Inconclusive = "inconclusive",
        Refused = "refused", Pass = "pass", Slowdown = "slowdown", Leak = "leak",
        BuildError = "build-error", ApiError = "api-error", ResourceError = "resource-error",
        Varies = "varies", Race = "race", BadAccess = "bad-access", Mismatch = "mismatch", Overrun = "overrun",
        Hang = "hang", Crash = "crash",
    }
    Subject { Output = "output", Gradient = "gradient", Input = "input", Constant = "constant", Choice = "choice" }
    Probe { Fill = "fill", Soak = "soak", Capacity = "capacity" }
}

/// People write case files too, so a type is read under any of its names.
impl Form<Element> for String {
    fn of(&Element { scalar, lanes, padded }: &Element) -> Self {
        let scalar = Self::of(&scalar);
        match (lanes, padded) {
            (1, _) => scalar,
            (_, false) => format!("{scalar}x{lanes}"),
            (_, true) => format!("{scalar}x{lanes}pad"),
        }
    }

    fn live(self) -> Result<Element, String> {
        self.parse()
    }
}

/// Each operator that a release has stored. One that is renamed keeps this word among its names.
const OPERATORS: &str = "sum product min max and or xor argmin argmax count dot sumsq compose mean \
    absmax norm var sample_var logsumexp softmax log_softmax rms_norm layer_norm reference";

static WORDS: LazyLock<HashMap<Operator, &str>> = LazyLock::new(|| {
    OPERATORS.split(' ').map(|word| (word.parse().expect("it names an operator"), word)).collect()
});

/// An operator that no release has had goes by its name, until a release adds that to the list.
impl Form<Operator> for String {
    fn of(op: &Operator) -> Self {
        WORDS.get(op).map_or_else(|| op.to_string(), |&word| word.into())
    }

    fn live(self) -> Result<Operator, String> {
        self.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_released_word_is_read_and_written_as_it_was() {
        for word in OPERATORS.split(' ') {
            let op: Operator = word.to_owned().live().unwrap();
            assert_eq!(String::of(&op), word);
        }
        for word in ["bool", "bf16", "u8x4", "f32x3", "f64x3pad"] {
            let element: Element = word.to_owned().live().unwrap();
            assert_eq!(String::of(&element), word);
        }
    }
}
