//! An instruction's name, its types and its modifiers, of which each must be understood.

use crate::model::element::Scalar;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Type {
    /// The width of one value. A predicate has one bit.
    pub bits: u32,
    pub is_signed: bool,
    pub float: Option<Scalar>,
    /// Whether a register holds two values.
    pub is_packed: bool,
}

impl Type {
    pub const U32: Self = Self { bits: 32, is_signed: false, float: None, is_packed: false };
    pub const U64: Self = Self { bits: 64, ..Self::U32 };

    pub fn of(word: &str) -> Option<Self> {
        let (one, is_packed) = word.strip_suffix("x2").map_or((word, false), |one| (one, true));
        let float = |scalar: Scalar| Self {
            bits: scalar.width(),
            is_signed: false,
            float: Some(scalar),
            is_packed,
        };
        Some(match (one, one.split_at_checked(1)?) {
            ("pred", _) => Self { bits: 1, ..Self::U32 },
            ("f16", _) => float(Scalar::F16),
            ("bf16", _) => float(Scalar::Bf16),
            ("f32", _) if !is_packed => float(Scalar::F32),
            ("f64", _) if !is_packed => float(Scalar::F64),
            ("e4m3", _) => float(Scalar::F8E4M3),
            ("e5m2", _) => float(Scalar::F8E5M2),
            (_, (kind @ ("b" | "u" | "s"), bits @ ("8" | "16" | "32" | "64"))) if !is_packed => {
                Self { bits: bits.parse().ok()?, is_signed: kind == "s", ..Self::U32 }
            }
            _ => return None,
        })
    }

    pub fn bytes(self) -> u64 {
        u64::from(self.bits << u32::from(self.is_packed)) / 8
    }

    /// One value in all 64 bits, with its sign if it has one. A register's higher bits mean nothing.
    #[inline]
    pub fn widen(self, value: u64) -> u64 {
        let spare = 64 - self.bits;
        if self.is_signed {
            ((value << spare) as i64 >> spare) as u64
        } else {
            value << spare >> spare
        }
    }

    #[inline]
    pub fn integer(self, value: u64) -> i128 {
        let wide = self.widen(value);
        if self.is_signed { (wide as i64).into() } else { wide.into() }
    }

    /// The integer of this type that is nearest to a value.
    pub fn saturate(self, value: i128) -> u64 {
        let count = 1i128 << (self.bits - u32::from(self.is_signed));
        value.clamp(if self.is_signed { -count } else { 0 }, count - 1) as u64
    }
}

pub struct Opcode<'a> {
    pub name: &'a str,
    pub types: Vec<Type>,
    /// Those that have not been taken.
    modifiers: Vec<&'a str>,
}

impl<'a> Opcode<'a> {
    pub fn of(text: &'a str) -> Self {
        let mut words = text.split('.');
        let name = words.next().unwrap_or_default();
        let modifiers = words.clone().filter(|word| Type::of(word).is_none()).collect();
        Self { name, types: words.filter_map(Type::of).collect(), modifiers }
    }

    /// Takes the first modifier that is among these.
    pub fn any(&mut self, words: &[&str]) -> Option<&'a str> {
        let place = self.modifiers.iter().position(|own| words.contains(own))?;
        Some(self.modifiers.remove(place))
    }

    pub fn has(&mut self, word: &str) -> bool {
        self.any(&[word]).is_some()
    }

    /// Takes the modifiers that only tell a GPU how to use its caches.
    pub fn skip_hints(&mut self) {
        let hints = ["ca", "cg", "cs", "lu", "wb", "wt", "nc", "weak", "uni"];
        self.modifiers
            .retain(|it| !hints.contains(it) && !it.starts_with("L1::") && !it.starts_with("L2::"));
    }

    pub fn is_understood(&self) -> bool {
        self.modifiers.is_empty()
    }
}
