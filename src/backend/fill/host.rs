//! Fills and checks an arena that the host can address.

use rayon::prelude::*;
use smallvec::SmallVec;

use super::{Area, Checked, Duty, Image, Patch, Source, Values};
use crate::model::element::{Bits, Scalar};
use crate::model::lines::{Lattice, Staircase};

/// Longer fills are shared among threads, in pieces that stay in a core's cache.
const PIECE: usize = 1 << 20;
/// A run of at least this many cells is quicker to copy or to compare whole, if they are at most
/// this many bytes apart.
const LONG_RUN: (u64, u64) = (8, 128);
/// So many different lines may alternate.
const KNOWN_RUNS: usize = 8;

pub fn write(image: &Image, arena: &mut [u8]) {
    let tiles = &image.tiles.bytes;
    for fill in image.fills.iter().filter(|fill| fill.written) {
        let bytes = &mut arena[fill.at as usize..][..fill.bytes as usize];
        if bytes.len() <= 2 * PIECE {
            write_fill(fill, tiles, bytes);
        } else {
            bytes.par_chunks_mut(PIECE).enumerate().for_each(|(number, bytes)| {
                write_fill(&fill.part((number * PIECE) as u64, PIECE as u64), tiles, bytes);
            });
        }
    }
    for patch in image.layers.iter().flatten() {
        if matches!(patch.duty, Duty::Write | Duty::Restore { .. }) {
            write_patch(patch, tiles, arena);
        }
    }
}

impl Patch {
    fn starts(self) -> impl Iterator<Item = usize> {
        (0..self.cells.runs).map(move |run| self.cells.start(run) as usize)
    }

    /// The bytes from a run's first cell to its last, if it is worth taking whole.
    fn run_bytes(&self) -> Option<usize> {
        let Lattice { len, stride, .. } = self.cells;
        let is_long = len >= LONG_RUN.0 && stride <= LONG_RUN.1;
        is_long.then(|| ((len - 1) * stride + self.width) as usize)
    }

    /// The same cells in few and long runs, if they are the short gaps between the elements of rows.
    fn lengthwise(self) -> impl Iterator<Item = Self> {
        let Lattice { at, runs, first, every, wrap, outer, across, len, stride } = self.cells;
        let turns = matches!(self.values, Values::Bits(values) if values.slope == 0)
            && (first, every) == (0, 1)
            && len < LONG_RUN.0.min(wrap)
            && runs.is_multiple_of(wrap);
        let turned = move |cell: u64| {
            let run = Lattice::run(at + cell * stride, wrap);
            Self { cells: Lattice { runs: runs / wrap, outer, stride: across, ..run }, ..self }
        };
        (0..if turns { len } else { 1 }).map(move |cell| if turns { turned(cell) } else { self })
    }
}

fn write_patch(patch: &Patch, tiles: &[u8], arena: &mut [u8]) {
    for patch in patch.lengthwise() {
        // All runs have the same values.
        let dense = patch.run_bytes().filter(|_| patch.cells.stride == patch.width);
        let mut starts = patch.starts();
        let by_cells = starts.by_ref().take(if dense.is_some() { 1 } else { usize::MAX });
        visit(
            &patch,
            tiles,
            by_cells,
            #[inline(always)]
            |at, width, value, _| store(&mut arena[at..][..width], value),
        );
        let first = patch.cells.start(0) as usize;
        starts.for_each(|start| arena.copy_within(first..first + dense.unwrap_or(0), start));
    }
}

/// The first byte of a patch's wrong cells, and their count.
fn wrong_cells(patch: &Patch, tiles: &[u8], arena: &[u8]) -> (u64, u64) {
    let (mask, span) = match patch.duty {
        Duty::Verify { mask, span, .. } => (mask, span.into()),
        _ => (u64::MAX >> (64 - 8 * patch.width), 0),
    };
    let (mut first, mut count) = (usize::MAX, 0);
    let mut check = |patch: &Patch, starts: &mut dyn Iterator<Item = usize>| {
        let before = count;
        visit(
            patch,
            tiles,
            starts,
            #[inline(always)]
            |at, width, value, slack| {
                let held = load(&arena[at..][..width]);
                let (seen, mask) = match patch.values {
                    Values::Rounded(..) if value == 0 => (held, mask >> 1),
                    Values::Within(_) | Values::Intervals { .. } => {
                        (Scalar::ordered(8 * width as u32, held), mask)
                    }
                    _ => (held, mask),
                };
                if (seen & mask).wrapping_sub(value & mask) > span + slack {
                    (first, count) = (first.min(at), count + 1);
                }
            },
        );
        count == before
    };
    for patch in patch.lengthwise() {
        let Some(bytes) = patch.run_bytes() else {
            check(&patch, &mut patch.starts());
            continue;
        };
        // A run that equals a right one is right.
        let mut right = SmallVec::<[&[u8]; KNOWN_RUNS]>::new();
        for start in patch.starts() {
            let run = &arena[start..][..bytes];
            if !right.contains(&run) && check(&patch, &mut [start].into_iter()) {
                right.extend((right.len() < KNOWN_RUNS).then_some(run));
            }
        }
    }
    (first as u64, count)
}

/// Verifies the results, removes the patches, and compares all that must not have changed.
pub fn check(image: &Image, arena: &mut [u8]) -> Checked {
    let (tiles, mut checked) = (&image.tiles.bytes, Checked::default());
    for patch in image.layers.iter().rev().flatten().filter(|it| it.duty != Duty::Write) {
        if let (first, count @ 1..) = wrong_cells(patch, tiles, arena) {
            checked.add(patch, first, count);
        }
        if let Duty::Restore { under } = patch.duty {
            let values = Values::Bits(Staircase::level(under));
            write_patch(&Patch { values, ..*patch }, tiles, arena);
        }
    }
    let arena = &*arena;
    for fill in image.fills.iter().filter(|fill| fill.checked) {
        checked.damage.extend(if fill.bytes <= 2 * PIECE as u64 {
            first_change(fill, tiles, arena)
        } else {
            (0..(fill.bytes as usize).div_ceil(PIECE)).into_par_iter().find_map_first(|number| {
                first_change(&fill.part((number * PIECE) as u64, PIECE as u64), tiles, arena)
            })
        });
    }
    checked
}

/// Writes the low bytes of `bits`. Copies of a fixed length need no call.
#[inline(always)]
pub(super) fn store(cell: &mut [u8], bits: Bits) {
    let bytes = bits.to_le_bytes();
    match cell.len() {
        1 => cell[0] = bytes[0],
        2 => cell.copy_from_slice(&bytes[..2]),
        4 => cell.copy_from_slice(&bytes[..4]),
        _ => cell.copy_from_slice(&bytes),
    }
}

#[inline(always)]
fn load(cell: &[u8]) -> Bits {
    match *cell {
        [a] => a.into(),
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        _ => u64::from_le_bytes(cell.try_into().expect("a scalar has at most eight bytes")),
    }
}

/// The float of `width` bytes that is next to an integer towards zero, and 1 if the two differ.
fn truncate(integer: i64, precision: u32, width: u32) -> (Bits, u64) {
    let size = integer.unsigned_abs();
    let Some(top) = size.checked_ilog2() else { return (0, 0) };
    let (shifted, bias) = (size << (63 - top), (1 << (8 * width - precision - 1)) - 1);
    // The hidden bit adds one to the exponent.
    let bits = (u64::from(top + bias - 1) << (precision - 1)) + (shifted >> (64 - precision));
    (bits | u64::from(integer < 0) << (8 * width - 1), (shifted << precision != 0).into())
}

/// Gives `each` every cell of the runs with these starts: its place, its width, its value, and how
/// far above that it may be.
fn visit(
    patch: &Patch,
    tiles: &[u8],
    starts: impl Iterator<Item = usize>,
    each: impl FnMut(usize, usize, Bits, u64),
) {
    match patch.width {
        1 => visit_as::<1>(patch, tiles, starts, each),
        2 => visit_as::<2>(patch, tiles, starts, each),
        4 => visit_as::<4>(patch, tiles, starts, each),
        _ => visit_as::<8>(patch, tiles, starts, each),
    }
}

fn visit_as<const N: usize>(
    patch: &Patch,
    tiles: &[u8],
    starts: impl Iterator<Item = usize>,
    mut each: impl FnMut(usize, usize, Bits, u64),
) {
    let Lattice { len, stride, .. } = patch.cells;
    let tile = |start: u64| tiles[start as usize..].as_chunks::<N>().0;
    for start in starts {
        let mut cell =
            |index: u64, (value, slack)| each(start + (index * stride) as usize, N, value, slack);
        // Each cell, with its entry of a tile.
        let entries = |period: u64, phase: u64| {
            (0..len).scan(phase.min(period), move |entry, index| {
                *entry = if *entry == period { 1 } else { *entry + 1 };
                Some((index, *entry as usize - 1))
            })
        };
        match patch.values {
            Values::Bits(values) if values.slope == 0 => {
                (0..len).for_each(|index| cell(index, (values.base, 0)))
            }
            Values::Bits(values) => (0..len).for_each(|index| cell(index, (values.at(index), 0))),
            Values::Rounded(values, precision) => (0..len).for_each(|index| {
                cell(index, truncate(values.at(index) as i64, precision, N as u32))
            }),
            Values::Within(it) => (0..len).for_each(|index| cell(index, (it.low, it.span))),
            Values::Intervals { start, period, phase } => {
                let tile = tile(start).as_chunks::<2>().0;
                entries(period, phase)
                    .for_each(|(index, at)| cell(index, tile[at].map(|it| load(&it)).into()));
            }
            Values::Tile { start, period, phase } => {
                let tile = tile(start);
                entries(period, phase).for_each(|(index, at)| cell(index, (load(&tile[at]), 0)));
            }
        }
    }
}

/// Calls `visit` with a fill's first period, in two parts, cut to the fill's length.
fn with_period<T>(fill: &Area, tiles: &[u8], visit: impl FnOnce(&[u8], &[u8]) -> T) -> T {
    let word;
    let (tile, phase) = match fill.source {
        Source::Word(bits) => {
            word = [bits.to_le_bytes(); 32];
            (word.as_flattened(), fill.at % 8)
        }
        Source::Tile { start, period, phase } => {
            (&tiles[start as usize..][..period as usize], phase)
        }
    };
    let (second, first) = tile.split_at(phase as usize);
    let first = &first[..first.len().min(fill.bytes as usize)];
    visit(first, &second[..second.len().min(fill.bytes as usize - first.len())])
}

fn write_fill(fill: &Area, tiles: &[u8], bytes: &mut [u8]) {
    let mut done = with_period(fill, tiles, |first, second| {
        bytes[..first.len()].copy_from_slice(first);
        bytes[first.len()..][..second.len()].copy_from_slice(second);
        first.len() + second.len()
    });
    // The stretch that is copied doubles until it fills the first-level cache.
    let mut stretch = done;
    while done < bytes.len() {
        let step = stretch.min(bytes.len() - done);
        bytes.copy_within(..step, done);
        done += step;
        if stretch < 16 << 10 {
            stretch = done;
        }
    }
}

fn first_change(fill: &Area, tiles: &[u8], arena: &[u8]) -> Option<u64> {
    let bytes = &arena[fill.at as usize..][..fill.bytes as usize];
    let differs = |at: usize, expected: &[u8]| {
        let actual = &bytes[at..][..expected.len()];
        if actual == expected {
            return None;
        }
        Some(at + actual.iter().zip(expected).position(|(is, was)| is != was)?)
    };
    let offset = with_period(fill, tiles, |first, second| {
        let period = first.len() + second.len();
        // Once one period is right, the rest is right if it equals what lies a period before.
        differs(0, first)
            .or_else(|| differs(first.len(), second))
            .or_else(|| differs(period, &bytes[..bytes.len() - period]))
    });
    Some(fill.at + offset? as u64)
}
