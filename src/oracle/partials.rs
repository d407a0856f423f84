//! Combines the partial results that a kernel leaves for the host.

use rayon::prelude::*;
use smallvec::{SmallVec, smallvec};

use crate::model::element::{Bits, Scalar};
use crate::model::operator::Fold;
use crate::model::plan::{Buffer, Contents};

/// More cells than this are shared among threads, in parts of this length.
const PART_CELLS: usize = 1 << 17;

/// Running sums that are kept apart, so that the additions can be vectorised.
const STRANDS: usize = 16;

/// The cells of a result buffer.
#[derive(Clone, Copy)]
pub struct Partials<'a> {
    pub buffer: &'a Buffer,
    pub bytes: &'a [u8],
    /// The number of the first of them in the buffer.
    pub first: u64,
}

/// The sum of floats of `N` bytes that lie end to end.
fn add_floats<const N: usize>(start: f64, bytes: &[u8], widen: impl Fn([u8; N]) -> f64) -> f64 {
    let (rows, rest) = bytes.as_chunks::<N>().0.as_chunks::<STRANDS>();
    let mut sums = [start; STRANDS];
    for row in rows {
        sums.iter_mut().zip(row).for_each(|(sum, &cell)| *sum += widen(cell));
    }
    sums.into_iter().chain(rest.iter().map(|&cell| widen(cell))).fold(start, |a, b| a + b)
}

impl Partials<'_> {
    pub fn lane(&self, lane: usize) -> impl Iterator<Item = Bits> {
        let (scalar, stride) = (self.buffer.element.scalar, self.buffer.element.bytes());
        let skip = lane * scalar.bytes() as usize;
        self.bytes.chunks_exact(stride as usize).map(move |cell| scalar.read(&cell[skip..]))
    }

    /// What `visit` gives for each part of the cells, in order.
    pub fn by_parts<T: Send>(&self, visit: impl Fn(Self) -> T + Sync) -> SmallVec<[T; 1]> {
        let length = PART_CELLS * self.buffer.element.bytes() as usize;
        if self.bytes.len() <= length {
            return smallvec![visit(*self)];
        }
        let parts = self.bytes.par_chunks(length).map(|bytes| visit(Self { bytes, ..*self }));
        parts.collect::<Vec<_>>().into()
    }

    /// The result for one component: an integer's bits, or a float's once widened to f64.
    pub fn fold(&self, fold: Fold, lane: usize, skip_nan: bool) -> Bits {
        let acc = self.buffer.element.scalar;
        let identity = fold.identity(acc, true);
        if !acc.is_float() {
            let join =
                |a, b| fold.words(acc, a, if acc == Scalar::Bool { (b != 0).into() } else { b });
            let parts = self.by_parts(|part| part.lane(lane).fold(identity, join));
            return parts.into_iter().fold(identity, join);
        }
        let start = acc.float(identity);
        let plain_sum = fold == Fold::Add && !skip_nan && self.buffer.element.lanes == 1;
        let join = |a, b| fold.floats(a, b);
        let parts = self.by_parts(|part| match acc {
            Scalar::F32 if plain_sum => {
                add_floats(start, part.bytes, |cell| f32::from_le_bytes(cell).into())
            }
            Scalar::F64 if plain_sum => add_floats(start, part.bytes, f64::from_le_bytes),
            _ => {
                let floats = part.lane(lane).map(|bits| acc.float(bits));
                floats.filter(|value| !(skip_nan && value.is_nan())).fold(start, join)
            }
        });
        parts.into_iter().fold(start, join).to_bits()
    }

    /// One component of the first cell, in the form that [`fold`](Self::fold) gives.
    pub fn only(&self, lane: usize) -> Bits {
        let scalar = self.buffer.element.scalar;
        match scalar.read(&self.bytes[lane * scalar.bytes() as usize..]) {
            bits if scalar.is_float() => scalar.float(bits).to_bits(),
            bits if scalar == Scalar::Bool => (bits != 0).into(),
            bits => bits,
        }
    }

    /// Says which cells still hold their poison, if any does.
    pub fn unwritten(&self) -> Option<String> {
        let Buffer { role, ref contents, poison, element, .. } = *self.buffer;
        // In a narrow integer type, a real result equals the poison too often to tell them apart.
        if *contents != Contents::Poisoned
            || element.scalar.bytes() < 4 && !element.scalar.is_float()
        {
            return None;
        }
        let mut cells = (self.first..).zip(self.lane(0)).filter(|cell| cell.1 == poison);
        let first = cells.next()?.0;
        Some(match cells.count() {
            0 => format!("`{role}[{first}]` holds poison"),
            more => format!("`{role}[{first}]` and {more} more cells hold poison"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fold(scalar: Scalar, fold: Fold, values: impl Iterator<Item = i128>) -> Bits {
        let cells = values.flat_map(|value| {
            scalar.of_integer(value).to_le_bytes().into_iter().take(scalar.bytes() as usize)
        });
        let buffer = Buffer::new("out", scalar.into(), 0, Contents::Poisoned);
        Partials { buffer: &buffer, bytes: &cells.collect::<Vec<_>>(), first: 0 }
            .fold(fold, 0, false)
    }

    #[test]
    fn every_cell_counts_once_across_strands_and_parts() {
        for count in [1, STRANDS, STRANDS + 1, PART_CELLS, 2 * PART_CELLS + 21].map(|n| n as i128) {
            let sum = count * (count + 1) / 2;
            assert_eq!(fold(Scalar::U64, Fold::Add, 1..=count), sum as u64);
            for scalar in [Scalar::F32, Scalar::F64] {
                assert_eq!(fold(scalar, Fold::Add, 1..=count), (sum as f64).to_bits());
                assert_eq!(fold(scalar, Fold::Max, 1..=count), (count as f64).to_bits());
            }
        }
    }
}
