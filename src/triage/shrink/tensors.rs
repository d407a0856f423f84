//! Shrinks named dimensions, and the values of each tensor.

use itertools::{Itertools, chain};

use super::Shrinker;
use super::input::plainer;
use super::shape::is_costly;
use crate::model::case::View;
use crate::model::element::Scalar;
use crate::model::input::{Base, Input, Sequence, TensorInput};
use crate::model::shape::{Dim, Shape};
use crate::model::tensor::UPSTREAM;

/// A line up to this long is written out, so that each of its values can be shrunk.
const LITERAL: u64 = 8;

impl Shrinker<'_> {
    pub(super) fn named_dims(&mut self) {
        let (target, best) = (self.mutator.target, self.best.shape);
        let capped = |most: u64, kept: &str| {
            let cap = |name, value: u64| {
                let nearest = target.listed(Dim::Named(name)).map_or(most, |it| it.nearest(most));
                if name == kept { value } else { value.min(nearest) }
            };
            Shape::of_named(best.named.map(cap), best.wg)
        };
        // Most faults need few of the dimensions, and each that goes makes the next runs cheaper.
        let kept = chain([""], best.named.names().iter().copied());
        self.adopt_shape(
            [1, 2, 3, 5].into_iter().cartesian_product(kept).map(|(most, kept)| capped(most, kept)),
        );
        for dim in target.extents().sorted_by_key(|&dim| std::cmp::Reverse(best.get(dim))) {
            self.lower(dim);
        }
    }

    fn adopt_tensor(&mut self, number: usize, all: impl IntoIterator<Item = TensorInput>) -> bool {
        let best = self.best.clone();
        let simpler = all.into_iter().take_while(|it| *it != best.input.tensors[number]);
        self.adopt(simpler.map(|tensor| best.with_input(best.input.with_tensor(tensor))))
    }

    fn adopt_line(
        &mut self,
        number: usize,
        line: usize,
        all: impl IntoIterator<Item = Sequence>,
    ) -> bool {
        let own = self.best.input.tensors[number].clone();
        let with = |sequence| {
            let mut tensor = own.clone();
            tensor.lines.streams[line] = sequence;
            tensor
        };
        self.adopt_tensor(number, all.into_iter().map(with))
    }

    pub(super) fn tensors(&mut self) {
        for number in 0..self.best.input.tensors.len() {
            let own = self.best.input.tensors[number].clone();
            let is_usual = own.name == UPSTREAM || self.best.variant.view == View::Contiguous;
            self.adopt_tensor(
                number,
                [TensorInput { view: (!is_usual).then_some(View::Contiguous), ..own }],
            );
        }
        let best = self.best.clone();
        let plain = self.mutator.plain(&best, best.shape);
        let is_plain = plain.contains(&best);
        let plain = plain.into_iter().take_while(|case| *case != best);
        if self.adopt(plain) || is_plain || self.few_runs || is_costly(self.mutator, &best) {
            return;
        }
        (0..best.input.tensors.len()).for_each(|number| self.tensor(number));
    }

    fn tensor(&mut self, number: usize) {
        let own = self.best.input.tensors[number].clone();
        let flat = [1.0, 0.0]
            .map(|value| TensorInput { view: own.view, ..TensorInput::flat(&own.name, value) });
        if flat.contains(&own) || self.adopt_tensor(number, flat) {
            return;
        }
        let patterns = own.lines.patterns;
        let counts = (1..patterns.min(3)).cartesian_product(0..patterns as u64);
        let fewer =
            counts.map(|(count, line)| own.lines.starting_at_line(line).first_patterns(count));
        self.adopt_tensor(number, fewer.map(|lines: Input| TensorInput { lines, ..own.clone() }));
        let len = self.mutator.tensors(&self.best).line_length(&own);
        for line in 0..self.best.input.tensors[number].lines.patterns.min(3) {
            self.line(number, line, len, own.name != UPSTREAM);
        }
    }

    /// Makes a line constant, or else short enough to read, and then rounds its values.
    fn line(&mut self, number: usize, line: usize, len: u64, may_list: bool) {
        let own = |this: &Self| this.best.input.tensors[number].lines.streams[line].clone();
        let (start, plants) = (own(self), own(self).plants(len).to_vec());
        let first = start.base_at(Scalar::F64, 0, 0);
        let rebased = |bits| Sequence::flat(bits).with(plants.iter().copied());
        let levels = || plainer(Scalar::F64, first).into_iter().chain([first]);
        let listed =
            (len <= LITERAL && may_list).then(|| start.map(Scalar::F64, (len, 0), |bits| bits));
        let listed = listed.filter(|_| !matches!(start.base, Base::Flat(_)));
        self.adopt_line(
            number,
            line,
            chain!(levels().map(Sequence::flat), levels().map(rebased), listed),
        );
        for (at, value) in own(self).plants(len).to_vec().into_iter().take(LITERAL as usize) {
            let now = own(self);
            let others = now.plants(len).iter().copied().filter(|plant| plant.0 != at);
            let without = Sequence::from(now.base.clone()).with(others);
            let rounder =
                plainer(Scalar::F64, value).into_iter().map(|it| now.clone().with([(at, it)]));
            self.adopt_line(number, line, chain([without], rounder));
        }
    }
}
