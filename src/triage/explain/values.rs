//! Finds which kind of value a fault needs, by putting an ordinary one in its place.

use itertools::Itertools;

use super::{Experiment, Explainer};
use crate::generate::plain;
use crate::model::case::Case;
use crate::model::element::Bits;
use crate::model::input::{Base, Input, Sequence};
use crate::model::outcome::{Outcome, Traits};

/// The longest noise that is written out to have its values changed.
const MAX_WRITTEN_OUT: u64 = 1 << 12;

impl Explainer<'_> {
    /// Whether the case passes once `change` has replaced some of its values.
    fn passes_changed(&mut self, change: impl Fn(Bits) -> Option<Bits>) -> bool {
        let Case { input, shape, variant, .. } = &self.case;
        let formula = |stream: &Sequence| matches!(stream.base, Base::Noise(_) | Base::Ramp { .. });
        if shape.size > MAX_WRITTEN_OUT && input.streams.iter().any(formula) {
            return false;
        }
        let changed = |change: &dyn Fn(Bits) -> Bits| {
            let streams = input
                .streams
                .iter()
                .map(|it| it.map(variant.element.scalar, (shape.size, input.phase), change));
            Input { streams: streams.collect(), ..input.clone() }
        };
        let other = changed(&|bits| change(bits).unwrap_or(bits));
        other != changed(&|bits| bits)
            && self.once(self.case.with_input(other)).is_some_and(|it| it.passes())
    }

    /// Whether `infinities = false` would leave this shape with no failure.
    fn needs_only_infinities(&mut self) -> bool {
        let (case, scalar) = (&self.case, self.case.variant.element.scalar);
        let limits =
            [scalar.lowest(), scalar.highest()].map(|limit| case.with_input(Sequence::flat(limit)));
        let cases =
            self.mutator.varied(case, case.shape, 64).into_iter().chain(limits).collect_vec();
        let finite =
            |tried: &&Experiment| !tried.outcome.traits.intersects(Traits::INFINITE | Traits::NAN);
        (self.run)(&cases).is_some_and(|all| all.iter().filter(finite).all(|it| !it.shows))
    }

    /// Whether the case passes once one of the elements that tie wins outright.
    fn passes_without_tie(&mut self) -> bool {
        let (case, reduction) = (&self.case, self.reduction());
        let places = [0, case.shape.line_length().saturating_sub(1)];
        let cases = places.map(|at| case.with_input(plain::one_hot(&reduction, at)));
        let tied = case.with_input(Sequence::flat(plain::marker(&reduction)));
        let Some(results) = (self.run)(&[&cases[..], &[tied]].concat()) else { return false };
        results[..2].iter().all(Experiment::passes) && results[2].shows
    }

    /// Says what the input must hold, if a run without it passes.
    pub(super) fn needed_values(&mut self, outcome: &Outcome) -> Option<String> {
        let reduction = self.reduction();
        let (scalar, op) = (reduction.element.scalar, reduction.op);
        let (value, small) =
            (move |bits| scalar.float(bits), move |number: f64| scalar.of_integer(number as i128));
        let unit = move |bits| small(value(bits).signum());
        let direction = op.direction().map(|direction| direction as f64);
        let smallest_normal = scalar.format().map_or(0.0, |format| format.smallest_normal());
        // The neighbour of the identity tells it from the large values around it.
        let identity = reduction.neutral();
        let beside =
            direction.map(|direction| scalar.of_rank(scalar.rank(identity) + direction as i128));
        let needs = |what: &str, instead: &str| {
            Some(format!("The fault needs {what}: the case passes with {instead}."))
        };

        if self.passes_changed(|bits| scalar.is_nan(bits).then(|| small(1.0))) {
            needs("a NaN in the input", "1 in its place")
        } else if self
            .passes_changed(|bits| (scalar.is_float() && bits == scalar.sign_bit()).then_some(0))
            && self.passes_changed(|bits| (bits == scalar.sign_bit()).then(|| small(-1.0)))
        {
            needs("-0.0 in the input", "0.0 or -1 in its place")
        } else if self.passes_changed(|bits| {
            (value(bits) != 0.0 && value(bits).abs() < smallest_normal)
                .then(|| scalar.of_float(smallest_normal.copysign(value(bits))))
        }) {
            needs("a subnormal in the input", "the smallest normal number in its place")
        } else if outcome.traits.contains(Traits::TIE) && self.passes_without_tie() {
            needs("several elements that tie for the win", "a single winner")
        } else if self.passes_changed(|bits| {
            value(bits)
                .is_infinite()
                .then(|| if value(bits) < 0.0 { scalar.lowest() } else { scalar.highest() })
        }) && self.needs_only_infinities()
        {
            needs(
                "an infinity in the input (`infinities = false` rules those out)",
                "the largest finite value in its place",
            )
        } else if self.passes_changed(|bits| beside.filter(|_| bits == identity)) {
            let what = format!("elements equal to {}, the identity of {op}", scalar.show(identity));
            needs(&what, &format!("{} in their place", scalar.show(beside?)))
        } else if self.passes_changed(|bits| {
            direction.filter(|_| bits == identity && scalar.has_negatives()).map(|it| small(-it))
        }) {
            let what =
                format!("elements at or near {}, the identity of {op}", scalar.show(identity));
            needs(&what, &format!("{} in their place", -direction?))
        } else if self.passes_changed(|bits| {
            (value(bits).abs() >= 128.0 || value(bits).fract() != 0.0).then(|| unit(bits))
        }) {
            needs("large or fractional values", "ones of the same sign in their place")
        } else if let Some(direction) = direction.filter(|_| scalar.has_negatives()) {
            let losing = if direction > 0.0 { "a negative maximum" } else { "a positive minimum" };
            if self.passes_changed(|bits| (value(bits) * direction < 0.0).then(|| small(direction)))
            {
                needs(
                    &format!("values that lose to zero, as with {losing}"),
                    &format!("{direction} in their place"),
                )
            } else {
                let passes =
                    self.passes_changed(|bits| (value(bits) == 0.0).then(|| small(direction)));
                needs("zeros in the input", &format!("{direction} in their place"))
                    .filter(|_| passes)
            }
        } else if self.passes_changed(|bits| (value(bits) < 0.0).then(|| small(1.0))) {
            needs("negative values", "1 in their place")
        } else {
            let passes = self.passes_changed(|bits| (value(bits) == 0.0).then(|| small(1.0)));
            needs("zeros in the input", "1 in their place").filter(|_| passes)
        }
    }

    /// Says in how many low bits the answer is right, if that holds for other inputs too.
    pub(super) fn low_bits(&mut self, outcome: &Outcome) -> Option<String> {
        let right_bits = |outcome: &Outcome| {
            let (expected, actual) = outcome.expected.as_ref().zip(outcome.actual.as_ref())?;
            (!expected.scalar.is_float())
                .then(|| (expected.lanes[0] ^ actual.lanes[0]).trailing_zeros())
        };
        let own = right_bits(outcome).filter(|&bits| {
            bits >= 8 && self.case.variant.op.adds() && self.case.shape.lines() == 1
        })?;
        let count = if self.mutator.seconds(&self.case)? < 0.01 { 24 } else { 2 };
        let others = (self.run)(&self.mutator.varied(&self.case, self.case.shape, count))?;
        let wrong = others
            .iter()
            .filter(|tried| tried.shows)
            .filter_map(|tried| right_bits(&tried.outcome));
        let least = wrong.min()?.min(own);
        let bits = [32, 16, 8].into_iter().find(|&bits| least >= bits)?;
        Some(format!(
            "The answer is right in its low {bits} bits, here and for other inputs, as if a total were kept in that few."
        ))
    }
}
