//! Fills and checks an arena that the host can address.

use rayon::prelude::*;

use super::{Dots, Fill, Image, Source};
use crate::model::element::Bits;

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
    for dots in image.teeth.iter().chain(&image.plants) {
        places(dots).for_each(|at| store(&mut arena[at..][..dots.width as usize], dots.value));
    }
}

/// Removes the plants and teeth, and returns the first changed byte of each part that has one.
pub fn check(image: &Image, arena: &mut [u8]) -> Vec<u64> {
    let mut damage = Vec::new();
    for dots in image.plants.iter().chain(&image.teeth).filter(|dots| dots.checked) {
        let mut first = None;
        for at in places(dots) {
            let cell = &mut arena[at..][..dots.width as usize];
            if !cell.iter().zip(dots.value.to_le_bytes()).all(|(&is, was)| is == was) {
                first = first.or(Some(at as u64));
            }
            store(cell, dots.under);
        }
        damage.extend(first);
    }
    let (tiles, arena) = (&image.tiles.bytes, &*arena);
    for fill in image.fills.iter().filter(|fill| fill.checked) {
        damage.extend(if fill.bytes <= 2 * PIECE as u64 {
            first_change(fill, tiles, arena)
        } else {
            (0..(fill.bytes as usize).div_ceil(PIECE)).into_par_iter().find_map_first(|number| {
                first_change(&fill.part((number * PIECE) as u64, PIECE as u64), tiles, arena)
            })
        });
    }
    damage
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

fn places(dots: &Dots) -> impl Iterator<Item = usize> {
    (0..dots.count).map(|number| (dots.at + number * dots.stride) as usize)
}

/// Calls `visit` with a fill's first period, in two parts, cut to the fill's length.
fn with_period<T>(fill: &Fill, tiles: &[u8], visit: impl FnOnce(&[u8], &[u8]) -> T) -> T {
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

fn write_fill(fill: &Fill, tiles: &[u8], bytes: &mut [u8]) {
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

fn first_change(fill: &Fill, tiles: &[u8], arena: &[u8]) -> Option<u64> {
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
