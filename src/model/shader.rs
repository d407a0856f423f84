//! What a shader takes, as its own module says.

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::element::Scalar;

/// The entry of `constants` that leaves a constant as the shader has it.
pub const DEFAULT: &str = "default";

const MAGIC: u32 = 0x0723_0203;

/// A scalar of a block.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub offset: u64,
    pub scalar: Scalar,
    /// The components of the vector that it is a part of, or 1.
    pub lanes: u8,
}

impl Field {
    pub fn end(&self) -> u64 {
        self.offset + self.scalar.bytes()
    }
}

/// A buffer that the kernel uses. Several may have one number, to see the same bytes as other types.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Binding {
    pub number: u32,
    pub name: String,
    pub is_uniform: bool,
    pub is_read_only: bool,
    /// Whether the kernel asks for its length, which must then leave out the guard.
    pub is_measured: bool,
    /// Whether it ends in an open or a long array. `fields` has only that array's first element.
    pub is_open: bool,
    pub fields: Vec<Field>,
}

/// A specialisation constant, or an `override` of WGSL.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Constant {
    pub number: u32,
    pub name: String,
    /// Whether it is the first side of the local size.
    pub is_width: bool,
    pub has_default: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Interface {
    /// In the order of their numbers.
    pub bindings: Vec<Binding>,
    pub pushed: Vec<Field>,
    pub constants: Vec<Constant>,
}

impl Interface {
    /// One binding for each number.
    pub fn descriptors(&self) -> impl Iterator<Item = &Binding> {
        self.bindings.iter().dedup_by(|a, b| a.number == b.number)
    }

    pub fn is_measured(&self, number: u32) -> bool {
        self.bindings.iter().any(|it| it.number == number && it.is_measured)
    }

    pub fn pushed_bytes(&self) -> u64 {
        self.pushed.iter().map(Field::end).max().unwrap_or(0).next_multiple_of(4)
    }
}

/// The text that stands for a file of SPIR-V.
pub fn text_of(bytes: &[u8]) -> Result<String> {
    let (words, rest) = bytes.as_chunks();
    let words = words.iter().map(|&word| u32::from_le_bytes(word)).collect_vec();
    ensure!(words.first() == Some(&MAGIC), "it does not start with SPIR-V's magic number");
    ensure!(rest.is_empty(), "it ends in the middle of a word");
    Ok(words.chunks(8).map(|line| format!("{:x}\n", line.iter().format(" "))).collect())
}

pub fn words_of(text: &str) -> Vec<u32> {
    text.split_whitespace().flat_map(|word| u32::from_str_radix(word, 16)).collect()
}
