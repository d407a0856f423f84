//! The addresses that a kernel sees, and the bytes behind them.
//!
//! Each buffer and variable lies far from every other, so that a stray access lands in none.

use super::checks::races::Shadow;

/// Global memory has a region for each value of the bits from this one up. The other spaces fit 32 bits.
const GLOBAL_SHIFT: u32 = 44;
const SHORT_SHIFT: u32 = 24;
pub const PARAMETERS: u64 = 1 << SHORT_SHIFT;
pub const LOCAL: u64 = 3 << SHORT_SHIFT;
const FIRST_SHARED: u64 = 5;
const FIRST_VARIABLE: u64 = 1;
const FIRST_BUFFER: u64 = 1 << 10;
pub const MAX_VARIABLES: usize = 240;

pub fn shared_address(number: usize) -> u64 {
    (FIRST_SHARED + number as u64) << SHORT_SHIFT
}

pub fn variable_address(number: usize) -> u64 {
    (FIRST_VARIABLE + number as u64) << GLOBAL_SHIFT
}

pub fn buffer_address(number: usize) -> u64 {
    (FIRST_BUFFER + number as u64) << GLOBAL_SHIFT
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Space {
    Global,
    Shared,
    Local,
}

impl Space {
    pub fn of(address: u64) -> Self {
        match Location::of(address).0 {
            Location::Shared(_) => Self::Shared,
            Location::Local => Self::Local,
            _ => Self::Global,
        }
    }
}

/// The region that an address is nearest to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Location {
    Buffer(usize),
    Variable(usize),
    Shared(usize),
    Local,
    Parameters,
    Nowhere,
}

impl Location {
    /// With the address's distance from the region's start.
    #[inline]
    pub fn of(address: u64) -> (Self, i64) {
        let nearest = |shift: u32| {
            let number = address.wrapping_add(1 << (shift - 1)) >> shift;
            (number, address.wrapping_sub(number << shift) as i64)
        };
        match (nearest(GLOBAL_SHIFT), nearest(SHORT_SHIFT)) {
            ((number @ FIRST_BUFFER.., at), _) => {
                (Self::Buffer((number - FIRST_BUFFER) as usize), at)
            }
            ((number @ FIRST_VARIABLE.., at), _) => {
                (Self::Variable((number - FIRST_VARIABLE) as usize), at)
            }
            (_, (number @ FIRST_SHARED..256, at)) => {
                (Self::Shared((number - FIRST_SHARED) as usize), at)
            }
            (_, (3, at)) => (Self::Local, at),
            (_, (1, at)) => (Self::Parameters, at),
            _ => (Self::Nowhere, address as i64),
        }
    }
}

/// A buffer or a variable.
#[derive(Clone)]
pub struct Region {
    pub name: String,
    pub bytes: Vec<u8>,
    /// Who has accessed each cell. Memory that nobody may write needs none.
    pub shadow: Option<Shadow>,
}

impl Region {
    pub fn new(name: &str, bytes: Vec<u8>, is_watched: bool) -> Self {
        Self { name: name.into(), bytes, shadow: is_watched.then(Shadow::default) }
    }
}

#[inline]
pub fn read(bytes: &[u8]) -> u64 {
    match *bytes {
        [a] => a.into(),
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        _ => u64::from_le_bytes(*bytes.first_chunk().expect("a value has at most 8 bytes")),
    }
}

#[inline]
pub fn write(bytes: &mut [u8], value: u64) {
    match bytes.len() {
        4 => bytes.copy_from_slice(&(value as u32).to_le_bytes()),
        8 => bytes.copy_from_slice(&value.to_le_bytes()),
        width => bytes.copy_from_slice(&value.to_le_bytes()[..width]),
    }
}
