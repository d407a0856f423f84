//! Fills and checks an arena that the host can address.

use rayon::prelude::*;

use super::{Area, Checked, Duty, Image, Patch, Source, Values};
use crate::model::element::{Bits, Scalar};

/// Longer fills are shared among threads, in pieces that stay in a core's cache.
const PIECE: usize = 1 << 20;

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
            visit(patch, tiles, arena, |_, held, value, _| *held = value);
        }
    }
}

/// Verifies the results, removes the patches, and compares all that must not have changed.
pub fn check(image: &Image, arena: &mut [u8]) -> Checked {
    let (tiles, mut checked) = (&image.tiles.bytes, Checked::default());
    for patch in image.layers.iter().rev().flatten() {
        let all = u64::MAX >> (64 - 8 * patch.width);
        let (mask, span, under) = match patch.duty {
            Duty::Write => continue,
            Duty::Restore { under } => (all, 0, Some(under)),
            Duty::Guard => (all, 0, None),
            Duty::Verify { mask, span, .. } => (mask, span.into(), None),
        };
        let (mut first, mut count) = (u64::MAX, 0);
        visit(patch, tiles, arena, |at, held, value, slack| {
            let (seen, mask) = match patch.values {
                Values::Rounded(..) if value == 0 => (*held, mask >> 1),
                Values::Within(_) | Values::Intervals { .. } => {
                    (Scalar::ordered(8 * patch.width as u32, *held), mask)
                }
                _ => (*held, mask),
            };
            if (seen & mask).wrapping_sub(value & mask) > span + slack {
                (first, count) = (first.min(at), count + 1);
            }
            *held = under.unwrap_or(*held);
        });
        if count > 0 {
            checked.add(patch, first, count);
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
pub(super) fn store(cell: &mut [u8], bits: Bits) {
    let bytes = bits.to_le_bytes();
    match cell.len() {
        1 => cell[0] = bytes[0],
        2 => cell.copy_from_slice(&bytes[..2]),
        4 => cell.copy_from_slice(&bytes[..4]),
        _ => cell.copy_from_slice(&bytes),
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

/// Gives `each` every cell of a patch: its place, what it holds, its value, and how far above
/// that it may be.
fn visit(
    patch: &Patch,
    tiles: &[u8],
    arena: &mut [u8],
    each: impl FnMut(u64, &mut Bits, Bits, u64),
) {
    match patch.width {
        1 => visit_as::<1>(patch, tiles, arena, each),
        2 => visit_as::<2>(patch, tiles, arena, each),
        4 => visit_as::<4>(patch, tiles, arena, each),
        _ => visit_as::<8>(patch, tiles, arena, each),
    }
}

fn visit_as<const N: usize>(
    patch: &Patch,
    tiles: &[u8],
    arena: &mut [u8],
    mut each: impl FnMut(u64, &mut Bits, Bits, u64),
) {
    let load = |cell: &[u8]| {
        let mut bytes = [0; 8];
        bytes[..N].copy_from_slice(&cell[..N]);
        u64::from_le_bytes(bytes)
    };
    let cells = &patch.cells;
    let mut cell = |at: u64, (value, slack)| {
        let cell = &mut arena[at as usize..][..N];
        let mut held = load(cell);
        each(at, &mut held, value, slack);
        cell.copy_from_slice(&held.to_le_bytes()[..N]);
    };
    for start in (0..cells.runs).map(|run| cells.start(run)) {
        let places = (0..cells.len).map(|index| (start + index * cells.stride, index));
        match patch.values {
            Values::Bits(values) if values.slope == 0 => {
                places.for_each(|(at, _)| cell(at, (values.base, 0)))
            }
            Values::Bits(values) => places.for_each(|(at, index)| cell(at, (values.at(index), 0))),
            Values::Rounded(values, precision) => places.for_each(|(at, index)| {
                cell(at, truncate(values.at(index) as i64, precision, N as u32))
            }),
            Values::Within(interval) => {
                places.for_each(|(at, _)| cell(at, (interval.low, interval.span)))
            }
            Values::Intervals { start, period, phase } => {
                let cells = tiles[start as usize..].as_chunks::<N>().0;
                let tile = cells.as_chunks::<2>().0[..period as usize].iter();
                let intervals = tile.clone().skip(phase as usize).chain(tile.cycle());
                places
                    .zip(intervals)
                    .for_each(|((at, _), [low, span])| cell(at, (load(low), load(span))));
            }
            Values::Tile { start, period, phase } => {
                let tile = tiles[start as usize..].as_chunks::<N>().0[..period as usize].iter();
                let values = tile.clone().skip(phase as usize).chain(tile.cycle());
                places.zip(values).for_each(|((at, _), value)| cell(at, (load(value), 0)));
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
