//! Draws the shapes of targets that have lines, seeking the boundaries of every dimension.

use rand::RngExt;

use super::random::{Random, log_uniform, pick};
use super::shapes;
use super::space::Space;
use crate::model::shape::{Dim, Shape};

/// How large a shape is to be.
#[derive(Clone, Copy)]
pub enum Scale {
    /// From about this many elements to about that many.
    Between(u64, u64),
    /// At a limit where a grid, a counter or an index runs out of bits.
    Giant,
    /// With offsets past this many elements.
    Past(u64),
    /// With more than this many elements, no padding, and every line aligned for vector loads.
    Dense(u64),
}

/// What the shapes of one target are drawn from.
pub struct Extents<'a> {
    pub space: &'a Space,
    /// One line, with the group size.
    pub line: Shape,
    pub dims: &'a [Dim],
    pub constants: &'a [u64],
    /// The groups at which the grid stops growing, or 1.
    pub grid_cap: u64,
    pub element_bytes: u64,
}

impl Extents<'_> {
    fn wg(&self) -> u64 {
        self.line.wg.clamp(1, 1 << 16)
    }

    /// A length or a count of about `ceiling` at most. Lines are taken by a work-item, a warp or a group.
    fn count(&self, ceiling: u64, units: &[u64], rng: &mut Random) -> u64 {
        let unit = pick(rng, units).max(1);
        let drawn =
            shapes::size(rng, unit, unit * self.grid_cap, (0, ceiling.max(1)), self.constants);
        if drawn <= (4 * ceiling).max(2 * unit + 1) { drawn } else { log_uniform(rng, 1, ceiling) }
    }

    fn length(&self, ceiling: u64, rng: &mut Random) -> u64 {
        self.count(ceiling, &[self.wg(), self.wg(), 32], rng)
    }

    fn lines(&self, ceiling: u64, rng: &mut Random) -> u64 {
        let wg = if self.wg() <= 4 * ceiling { self.wg() } else { 1 };
        self.count(ceiling, &[1, 1, wg, wg, wg / 32], rng)
    }

    /// A length and a number of lines, of which the user may have fixed either.
    fn between(
        &self,
        (floor, ceiling): (u64, u64),
        size: Option<u64>,
        lines: Option<u64>,
        rng: &mut Random,
    ) -> (u64, u64) {
        let total = log_uniform(rng, floor.max(1), ceiling).max(log_uniform(rng, 1, ceiling));
        let rest = |taken: u64| (total / taken.max(1)).max(3);
        match (size, lines) {
            (Some(size), Some(lines)) => (size, lines),
            (Some(size), None) if self.line.form.is_ragged() => {
                (size, self.lines(size.min(total) + 3, rng))
            }
            (Some(size), None) => (size, self.lines(rest(size), rng)),
            (None, _) if self.line.form.is_ragged() => {
                self.between((floor, ceiling), Some(self.length(total, rng)), lines, rng)
            }
            (None, Some(lines)) => (self.length(rest(lines), rng), lines),
            (None, None) if rng.random_ratio(3, 5) => {
                self.between((floor, ceiling), Some(self.length(total, rng)), None, rng)
            }
            (None, None) => self.between((floor, ceiling), None, Some(self.lines(total, rng)), rng),
        }
    }

    /// The `size` and the number of lines of a shape whose lines have about `len` elements.
    fn sized(&self, len: u64, lines: u64) -> (u64, u64) {
        (if self.line.form.is_ragged() { len * lines } else { len }, lines)
    }

    /// Short lines, more of them than a grid of 65,535 groups takes at once.
    fn many(&self, per_group: u64, rng: &mut Random) -> (u64, u64) {
        let mark = pick(rng, &[65536, 65536, 65536, 32768, 131_072]) * per_group.max(1);
        let lines = mark + pick(rng, &[0, 1, 1, 2, 3, self.wg(), mark / 2]) - 1;
        let size = log_uniform(rng, 1, 40);
        self.sized(size, lines)
    }

    /// Lines whose length is a multiple of `unit`, and of which the last start past element `mark`,
    /// though no dimension is nearly that large.
    fn past(&self, mark: u64, unit: u64, rng: &mut Random) -> (u64, u64) {
        let bits = pick(rng, &[5, 10, 12, 14, 16, 16, 18, 20, 24, 29]) + rng.random_range(0..2);
        let size: u64 = pick(
            rng,
            &[1 << bits, 1 << bits, (1 << bits) + 1, 3 << (bits - 1), (1000 << bits) / 1024],
        );
        let size = size.next_multiple_of(unit);
        let lines = mark.div_ceil(size) + pick(rng, &[1, 2, 3, 1 + mark / size / 64]);
        self.sized(size, lines)
    }

    fn mark(&self, scale: Scale, rng: &mut Random) -> u64 {
        match scale {
            Scale::Past(mark) | Scale::Dense(mark) => mark,
            _ => (1 << rng.random_range(31..=32)) / pick(rng, &[1, self.element_bytes]),
        }
    }

    pub fn draw(&self, scale: Scale, rng: &mut Random) -> Shape {
        let Space { sizes, rows, inner, .. } = self.space;
        let (form, has) = (self.line.form, |dim| self.dims.contains(&dim));
        let [size, rows, inner] =
            [(Dim::Size, sizes), (Dim::Rows, rows), (Dim::Inner, inner)].map(|(dim, list)| {
                match list {
                    _ if !has(dim) => Some(1),
                    list => list.as_ref().map(|list| list.draw(rng, true)),
                }
            });
        let fixed = rows.zip(inner).map(|(rows, inner)| rows.saturating_mul(inner));
        let mut far = None;
        let (size, lines) = match (scale, rng.random_range(0..100)) {
            (Scale::Between(1.., _), 0..15) if fixed.is_none() && size.is_none() => {
                self.many(1, rng)
            }
            (Scale::Between(floor, ceiling), _) => self.between((floor, ceiling), size, fixed, rng),
            (Scale::Dense(mark), _) if fixed.is_none() => self.past(mark, 16, rng),
            (_, 0..30) if has(Dim::Pitch) || has(Dim::Pitch2) => {
                far = Some(self.mark(scale, rng));
                let (size, lines) = self.between((1, 1 << 13), None, fixed, rng);
                (size.max(1), lines.max(2))
            }
            (Scale::Giant, 30..55) if fixed.is_none() => {
                self.many(pick(rng, &[1, self.wg() / 32, self.wg(), 256]), rng)
            }
            (_, choice) if fixed.is_some() || matches!(scale, Scale::Giant) && choice >= 75 => {
                let lines = fixed.unwrap_or_else(|| rng.random_range(1..=3));
                let size = shapes::giant_size(
                    rng,
                    self.wg(),
                    self.wg() * self.grid_cap,
                    self.element_bytes,
                );
                (
                    if rng.random() || form.is_ragged() {
                        size
                    } else {
                        size.div_ceil(lines.max(2) - 1)
                    },
                    lines,
                )
            }
            _ => self.past(self.mark(scale, rng), 1, rng),
        };
        let (rows, inner) = match (rows, inner) {
            (Some(rows), inner) => (rows, inner.unwrap_or(lines.div_ceil(rows.max(1)))),
            (None, inner) => {
                let inner = inner.unwrap_or_else(|| self.lines(lines, rng).min(lines).max(1));
                // With few rows, one more is needed for the last row to start past the limit.
                (lines.div_ceil(inner.max(1)) + u64::from(inner > 1 && rng.random()), inner)
            }
        };
        let rows = if form.is_ragged() && size > 0 && self.space.rows.is_none() {
            rows.max(1)
        } else {
            rows
        };
        let dense = Shape { size, rows, inner: inner.max(1), ..self.line };
        let mut shape =
            if dense.elements() < 1 << 28 { padded(dense, self.dims, rng) } else { dense };
        if let Some(mark) = far {
            let pitch = mark.div_ceil(rows.max(2) - 1) + rng.random_range(0..3);
            let dims = [Dim::Pitch, Dim::Pitch2].into_iter().filter(|&dim| has(dim));
            shape = dims.fold(shape, |shape, dim| shape.with(dim, pitch).unwrap_or(shape));
        }

        shape
    }
}

/// A shape with padding drawn for those of `dims` that can have it: none, a little, up to a round
/// number, or as much again.
pub fn padded(shape: Shape, dims: &[Dim], rng: &mut Random) -> Shape {
    let pad = |shape: Shape, &dim: &Dim| {
        let tight = shape.least(dim).min(1 << 41);
        let gap = match rng.random_range(0..10) {
            0..3 => 0,
            3..6 => rng.random_range(1..=3),
            6..8 if dim != Dim::Step || tight > 1 => {
                (tight + 1).next_multiple_of(pick(rng, &[4, 4, 8, 32, 64])) - tight
            }
            _ => log_uniform(rng, 1, tight + 4),
        };
        shape.with(dim, tight + gap).unwrap_or(shape)
    };
    dims.iter().filter(|&&dim| dim >= Dim::Step).fold(shape.dense(), pad)
}

/// A shape for which a library is likely to reuse the code that it compiled for this one. Each
/// dimension stays under the same power of two, and is a multiple of 16 only if it was one.
pub fn akin(shape: Shape, rng: &mut Random) -> Shape {
    let mut near = |value: u64| {
        let top = value.next_power_of_two();
        let other = rng.random_range(top / 2 + 1..=top.max(1)).min(top);
        match value {
            ..=1 => value,
            _ if value.is_multiple_of(16) => other.next_multiple_of(16),
            _ => other - u64::from(other.is_multiple_of(16)),
        }
    };
    if shape.is_named() {
        return Shape::of_named(shape.named.map(|_, value| near(value)), shape.wg);
    }
    Shape { size: near(shape.size), rows: near(shape.rows), ..shape }
}
