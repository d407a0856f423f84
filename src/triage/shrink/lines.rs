//! Shrinks the dimensions that lines and padding add, and those that only matter together.

use itertools::{Itertools, chain, iproduct};

use super::Shrinker;
use super::shape::{around, is_costly, powers};
use crate::model::case::{AUTO, Case};
use crate::model::input::Input;
use crate::model::shape::{Dim, Shape};

/// The smallest offset at which an index type can overflow, that of a 16-bit one.
const FIRST_MARK: u64 = 1 << 15;

/// The same padding, but of one element wherever there is any.
fn barely_padded(shape: Shape) -> Shape {
    let (step_gap, pitch_gap) = (shape.step_gap.min(1), shape.pitch_gap.min(1));
    let pitch2_gap = shape.pitch2_gap.map(|_| 1 - pitch_gap);
    Shape { step_gap, pitch_gap, pitch2_gap, ..shape }
}

/// A dense shape of about as many lines as their length, whose last line starts at `mark`.
fn reaching(mark: u64, like: Shape) -> Shape {
    let len = 1 << mark.ilog2().div_ceil(2);
    let (rows, size) = (mark / len + 1, if like.form.is_ragged() { mark + len } else { len });
    Shape { size, rows, inner: 1, ..like.dense() }
}

impl Shrinker<'_> {
    pub(super) fn lines(&mut self) {
        let dims = self.mutator.target.dims()[2..].to_vec();
        if dims.is_empty() {
            return;
        }
        self.tiny();
        self.two_segments();
        let best = self.best.shape;
        // Most faults need few of the dimensions, and each that goes makes the next runs cheaper.
        let alone = [Dim::Size, Dim::Rows, Dim::Inner].map(|kept| {
            let keep = |shape: Shape| shape.with(kept, best.get(kept));
            [1, 2].map(|n| keep(self.cube(n).dense()))
        });
        let merged = Shape { rows: best.lines(), inner: 1, ..best };
        let thinner = [best.dense(), barely_padded(best), merged];
        self.adopt_shape(chain!(alone.into_iter().flatten().flatten(), thinner));
        if is_costly(self.mutator, &self.best) && self.best.shape.lines() > 1 {
            self.offsets();
        }
        self.lines_with_wg();
        // The padding goes first, since lowering another dimension keeps it.
        dims.into_iter().rev().for_each(|dim| self.lower(dim));
    }

    /// The best shape with each of its lengths and counts at most `n`.
    fn cube(&self, n: u64) -> Shape {
        let best = self.best.shape;
        Shape { size: best.size.min(n), rows: best.rows.min(n), inner: best.inner.min(n), ..best }
    }

    /// Tries every shape of a few short lines, since lowering one dimension at a time may pass them by.
    fn tiny(&mut self) {
        let (best, most) = (self.best.shape, if self.few_runs { 2 } else { 3 });
        let rows = if best.form.has(Dim::Rows) { 0..=most } else { 1..=1 };
        let inner = 1..=if best.form.has(Dim::Inner) { most } else { 1 };
        let wgs = if best.wg == AUTO { vec![AUTO] } else { self.small_wgs().0 };
        let (own, legal) = (self.best.clone(), self.mutator);
        let paddings = [best.dense(), barely_padded(best)].into_iter().unique();
        let shapes =
            iproduct!(paddings, rows, inner, 0..=most + 1).flat_map(|(like, rows, inner, size)| {
                let shapes = wgs.iter().map(move |&wg| Shape { size, wg, rows, inner, ..like });
                shapes.filter(|&shape| legal.allows(&own, shape)).take(most as usize)
            });
        self.adopt_shape(shapes.collect_vec());
    }

    /// Tries one cut on the edge of a chunk, with one element after it.
    fn two_segments(&mut self) {
        let (mutator, like) = (self.mutator, self.best.clone());
        if !like.shape.form.is_ragged() || is_costly(mutator, &like) {
            return;
        }
        let cut_at = |edge: u64| {
            let plain = mutator.plain(&like, Shape { size: edge + 1, rows: 2, ..like.shape });
            let cut =
                move |case: Case| case.with_input(Input { cuts: vec![edge], ..case.input.clone() });
            plain.into_iter().take(2).map(cut)
        };
        let cases = powers(like.shape.size).flat_map(cut_at);
        self.adopt(cases.filter(|case| case.shape.rank() < like.shape.rank()));
    }

    /// Finds the least power of two that the last line's offset must reach, for a fault that needs no
    /// single dimension to be large.
    fn offsets(&mut self) {
        let best = self.best.shape;
        let marks = powers(best.bulk()).filter(|&mark| mark >= FIRST_MARK);
        let far = |mark| {
            let two = Shape { rows: 2, ..self.cube(1).dense() };
            best.dims()
                .skip(2)
                .filter(|&dim| dim >= Dim::Pitch)
                .fold(two, |shape, dim| shape.with(dim, mark).unwrap_or(shape))
        };
        let shapes =
            marks.map(|mark| if best.is_padded() { far(mark) } else { reaching(mark, best) });
        let simpler = shapes.filter(|shape| shape.rank() < best.rank()).collect_vec();
        // Together the smaller ones cost no more than the largest.
        let (mutator, like) = (self.mutator, self.best.clone());
        self.adopt(
            simpler.into_iter().flat_map(|shape| mutator.plain(&like, shape).into_iter().take(1)),
        );
    }

    /// Smaller groups, with as many of them for the rows and the same remainder.
    fn lines_with_wg(&mut self) {
        let best = self.best.shape;
        let smaller = self.small_wgs().0.into_iter().filter(|&to| to < best.wg).take(3);
        let alike = |(dim, to): (Dim, u64)| {
            let (own, unit) = (best.get(dim), best.wg);
            let values =
                chain!(around([to]), [own / unit * to + own % unit % to, own.div_ceil(unit) * to]);
            values.filter_map(move |value| Shape { wg: to, ..best }.with(dim, value))
        };
        let counts = best.dims().filter(|&dim| matches!(dim, Dim::Rows | Dim::Inner)).collect_vec();
        self.adopt_shape(iproduct!(counts, smaller.collect_vec()).flat_map(alike));
    }
}
