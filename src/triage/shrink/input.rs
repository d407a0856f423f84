//! Makes a case's input plainer: an ordinary one if that fails too, or else fewer and rounder values.

use std::iter::once;

use itertools::{Itertools, iproduct};

use super::Shrinker;
use super::shape::{around, is_costly, powers};
use crate::generate::plain;
use crate::model::case::Case;
use crate::model::element::{Bits, Scalar};
use crate::model::input::{Base, Input, Sequence};

/// An input up to this long is written out, so that each of its values can be shrunk.
const LITERAL: u64 = 16;

/// Values that are plainer than `value`, the plainest first.
pub(super) fn plainer(scalar: Scalar, value: Bits) -> Vec<Bits> {
    let small = [0, 1, -1, 2, -2].into_iter().filter(|&small| small >= 0 || scalar.has_negatives());
    let mut values = small.map(|small| scalar.of_integer(small)).collect_vec();
    let number = scalar.float(value);
    let reach = scalar.format().map_or(scalar.width() as i32 - 2, |format| format.max_exponent);
    if number.is_nan() {
        values.push(scalar.of_float(f64::NAN));
    } else if number != 0.0 {
        let exponents = (2..=reach).filter(|&bits| bits <= 64 || bits % 32 == 0 || bits == reach);
        let powers = exponents.map(|bits| 2f64.powi(bits)).take_while(|&it| it <= number.abs());
        values.extend(powers.map(|power| scalar.of_float(power.copysign(number))));
        if scalar.is_float() {
            let limit = if number < 0.0 { scalar.lowest() } else { scalar.highest() };
            values.push(if number.is_finite() { scalar.of_float(number.trunc()) } else { limit });
        }
    }
    values.into_iter().unique().take_while(|&plain| plain != value).collect()
}

impl Shrinker<'_> {
    fn adopt_streams(&mut self, number: usize, streams: impl Iterator<Item = Sequence>) -> bool {
        let best = self.best.clone();
        let with = |stream| {
            let mut case = best.clone();
            case.input.streams[number] = stream;
            case
        };
        self.adopt(streams.map(with).take_while(|case| *case != best))
    }

    pub(super) fn input(&mut self) {
        let best = self.best.clone();
        if self.mutator.target.computes_input() {
            return;
        } else if best.shape.is_named() {
            return self.tensors();
        }
        let reduction = self.mutator.target.reduction(&best.variant);
        let background = plain::background(&reduction);
        let (size, costly) = (best.shape.size, is_costly(self.mutator, &best));
        let mut plain = self.mutator.plain(&best, best.shape);
        let lines = best.shape.lines();
        if costly {
            plain.retain(|case| lines > 1 || case.input.stream(0).plants(size).is_empty());
            plain.truncate(1);
        }
        // The cells that the input singles out may be the ones that are lost.
        let plants = best.input.streams.iter().flat_map(|stream| stream.plants(size));
        let places = plants.map(|plant| plant.0).sorted().dedup().take(if costly && lines > 3 {
            0
        } else {
            16
        });
        plain.extend(places.map(|at| best.with_input(plain::one_hot(&reduction, at))));
        // The segments' lengths may be what matters.
        let cut = |case: &Case| {
            case.with_input(Input { cuts: best.input.cuts.clone(), ..case.input.clone() })
        };
        let plain = plain.iter().cloned().chain(plain.iter().map(cut)).unique().collect_vec();
        let reached = plain.contains(&best);
        let adopted = self.adopt(plain.into_iter().take_while(|case| *case != best));
        if !costly {
            self.cuts();
        }
        if (adopted || reached) && !best.is_pair() || costly || self.few_runs {
            return;
        }
        self.patterns();
        let best = self.best.clone();
        let one_stream = |stream: &Sequence| Input {
            streams: [stream.clone()].into(),
            patterns: 1,
            ..best.input.clone()
        };
        if best.input.streams.len() > 1 {
            self.adopt(best.input.streams.iter().map(|stream| best.with_input(one_stream(stream))));
        }
        if let Some(start) = best.input.start {
            let starts =
                once(None).chain(plainer(reduction.element.scalar, start).into_iter().map(Some));
            let best = self.best.clone();
            self.adopt(starts.map(|start| best.with_input(Input { start, ..best.input.clone() })));
        }
        self.alter(|case| case.input.eps = None);
        for number in 0..self.best.input.streams.len() {
            self.base(number, background);
            self.plants(number);
        }
        self.alter(|case| case.input.phase = 0);
    }

    /// Keeps the fewest of the patterns that the lines cycle through.
    fn patterns(&mut self) {
        let (best, count) = (self.best.clone(), self.best.input.patterns);
        let fewer = iproduct!(1..count, 0..count as u64);
        let cuts = || best.input.cuts.clone();
        let input = |(kept, line)| Input {
            cuts: cuts(),
            ..best.input.starting_at_line(line).first_patterns(kept)
        };
        self.adopt(fewer.map(|choice| best.with_input(input(choice))));
    }

    /// Keeps the fewest and shortest of the lengths that segments cycle through.
    fn cuts(&mut self) {
        let with = |case: &Case, cuts| case.with_input(Input { cuts, ..case.input.clone() });
        let (best, own) = (self.best.clone(), self.best.input.cuts.clone());
        let fewer =
            (0..own.len()).flat_map(|count| own.iter().copied().combinations(count).take(16));
        self.adopt(fewer.map(|cuts| with(&best, cuts)));
        for place in 0..self.best.input.cuts.len() {
            let best = self.best.clone();
            let lengths = (0..=8).chain(around(powers(best.shape.size))).sorted().dedup();
            let shorter = lengths.take_while(|&length| length < best.input.cuts[place]);
            let cuts = |length| {
                let mut cuts = best.input.cuts.clone();
                cuts[place] = length;
                cuts
            };
            self.adopt(shorter.map(|length| with(&best, cuts(length))));
        }
    }

    fn base(&mut self, number: usize, background: Bits) {
        let Case { shape, ref input, ref variant, .. } = self.best.clone();
        let (size, scalar, stream) = (shape.size, variant.element.scalar, &input.streams[number]);
        let over = |base| Sequence::flat(base).with(stream.plants(size).iter().copied());
        let cells = || (0..size.min(LITERAL)).map(|at| (at, stream.at(scalar, input.phase, at)));
        let flat = if let Base::Flat(value) = stream.base { Some(value) } else { None };
        let others =
            flat.map_or_else(|| cells().map(|cell| cell.1).collect(), |it| plainer(scalar, it));
        let bases = once(background).chain(others).unique();
        if !self.adopt_streams(number, bases.map(over)) && flat.is_none() && size <= LITERAL {
            self.adopt_streams(number, once(Sequence::flat(background).with(cells())));
        }
    }

    fn plants(&mut self, number: usize) {
        let (size, scalar) = (self.best.shape.size, self.best.variant.element.scalar);
        let places =
            self.best.input.streams[number].plants(size).iter().map(|plant| plant.0).collect_vec();
        for at in places.into_iter().take(64) {
            let stream = self.best.input.streams[number].clone();
            let others = stream.plants(size).iter().copied().filter(|plant| plant.0 != at);
            let without = Sequence::from(stream.base.clone()).with(others);
            let values = plainer(scalar, stream.at(scalar, 0, at));
            let plainer = values.into_iter().map(|value| without.clone().with([(at, value)]));
            self.adopt_streams(number, once(without.clone()).chain(plainer));
        }
    }
}
