//! Finds out, one element at a time, what a kernel did with its input and the memory around it.

use itertools::Itertools;

use super::{Experiment, Explainer};
use crate::generate::plain;
use crate::model::case::{Case, Poison, show_wg};
use crate::model::input::Sequence;
use crate::model::lines::Lines;
use crate::model::operator::{Gives, Reduction};
use crate::model::outcome::{Answer, Outcome, Reason};
use crate::model::shape::Shape;

/// The most elements that are each tried alone.
const MAX_ELEMENTS: u64 = 3000;

pub(super) const PRESET: &str =
    "If your host code sets it first, add `=identity` or `=0` to it in `args`.";

/// Sorted numbers as `3`, `0 to 7 and 9`, or the start of a long list.
pub(super) fn list(numbers: &[u64]) -> String {
    let runs = numbers.chunk_by(|a, b| a + 1 == *b).collect_vec();
    let show = |run: &&[u64]| match run {
        [first, .., last] => format!("{first} to {last}"),
        _ => run[0].to_string(),
    };
    match &runs[..] {
        [only] => show(only),
        [first @ .., last] if runs.len() <= 6 => {
            format!("{} and {}", first.iter().map(show).join(", "), show(last))
        }
        _ => {
            let start = runs.iter().take(5).map(show).join(", ");
            format!("{start} and others, {} in all,", numbers.len())
        }
    }
}

/// Names these elements of an input, as lanes if each group has the same, with the verb to follow.
fn name(elements: &[u64], size: u64, wg: u64) -> String {
    let lanes = elements.iter().map(|at| at % wg).sorted().dedup().collect_vec();
    let every_group = size >= 2 * wg
        && (0..size).filter(|at| lanes.binary_search(&(at % wg)).is_ok()).count() == elements.len();
    match (elements, &lanes[..]) {
        _ if elements.len() as u64 == size && size > 1 => "all elements are".into(),
        (_, [lane]) if every_group => format!("lane {lane} of every group is"),
        _ if every_group => format!("lanes {} of every group are", list(&lanes)),
        ([only], _) if only + 1 == size => format!("the last element, {only}, is"),
        ([only], _) => format!("element {only} is"),
        _ if elements[0] + elements.len() as u64 == size => {
            format!("the last {} elements, {}, are", elements.len(), list(elements))
        }
        _ => format!("elements {} are", list(elements)),
    }
}

/// An answer's first component.
pub fn number(answer: &Option<Answer>) -> Option<f64> {
    answer.as_ref().map(|answer| answer.scalar.float(answer.lanes[0]))
}

impl Explainer<'_> {
    /// Says which elements of a shape are lost or counted twice.
    fn try_each_element(&mut self, size: u64, wg: u64) -> Option<Vec<String>> {
        let reduction = self.reduction();
        let blank =
            self.case.with_input(Sequence::flat(plain::background(&reduction))).resized(size, wg);
        let baseline = self.once(blank.clone()).filter(Experiment::passes)?.outcome;
        let whole = size <= MAX_ELEMENTS;
        let planted = self.case.input.stream(0).plants(size).iter().map(|plant| plant.0);
        let places = if whole {
            (0..size).collect_vec()
        } else {
            planted.chain([size - 1]).sorted().dedup().take(4).collect()
        };
        let alone = places.iter().map(|&at| blank.with_input(plain::one_hot(&reduction, at)));
        let results = (self.run)(&alone.collect_vec())?;
        let fate = |outcome: &Outcome| match (number(&outcome.actual), number(&outcome.expected)) {
            _ if reduction.op.is_arg() => "not reported as the winner",
            _ if outcome.actual == baseline.actual.clone().or(baseline.expected.clone()) => {
                "never counted"
            }
            (Some(actual), Some(expected)) if reduction.op.adds() && actual == 2.0 * expected => {
                "counted twice"
            }
            (Some(actual), Some(expected)) if reduction.op.adds() && actual > 2.0 * expected => {
                "counted more than twice"
            }
            _ => "counted wrongly",
        };
        let wrong = places.into_iter().zip(&results).filter(|(_, tried)| tried.shows);
        let wrong = wrong.map(|(at, tried)| (fate(&tried.outcome), at));
        let sentence = |(fate, elements): (&str, Vec<u64>)| {
            let others = if whole { "" } else { " (the others were not tried alone)" };
            let elements = name(&elements, size, if whole { wg.max(1) } else { size });
            let each = if blank.shape.lines() > 1 { " in a line" } else { "" };
            format!("With size {size} and wg {}, {elements} {fate}{each}{others}.", show_wg(wg))
        };
        Some(wrong.into_group_map().into_iter().sorted().map(sentence).collect())
    }

    /// Says whether the result depends on memory that the kernel should not have used.
    pub(super) fn surroundings(&mut self, outcome: &Outcome) -> Option<String> {
        let reduction = self.reduction();
        let around = |case: &Case, value| Case { poison: Poison::Around(value), ..case.clone() };
        let finite = self.once(Case { poison: Poison::Finite, ..self.case.clone() })?.outcome;
        let quiet = self.once(around(&self.case, reduction.neutral()))?.outcome;
        // A result that changes by itself would seem to follow the poison.
        let steady = |tried: Experiment| tried.outcome.actual == finite.actual;
        if !self.once(Case { poison: Poison::Finite, ..self.case.clone() }).is_some_and(steady) {
            return None;
        }
        if quiet.actual != finite.actual
            || quiet.actual != outcome.actual && quiet.expected == quiet.actual
        {
            let zeros = self.case.with_input(Sequence::flat(0));
            let counted = self.once(around(&zeros, plain::marker(&reduction)));
            let count = counted.and_then(|tried| number(&tried.outcome.actual));
            let count = count.filter(|&count| count >= 1.0 && reduction.op.adds());
            let amount = count.map_or(String::new(), |count| format!("; {count} of them counted"));
            let padding =
                if self.case.shape.dense() == self.case.shape { "" } else { " or in its padding" };
            return Some(format!(
                "The kernel reads elements outside its input{padding}, whose values change the result{amount}."
            ));
        }
        let other = self.once(Case { poison: Poison::Nan, ..self.case.clone() })?.outcome;
        if quiet.reason() == Some(Reason::Unwritten) {
            Some(format!(
                "A result was never written, or was combined with what its cell held before: {}. {PRESET}",
                quiet.detail()
            ))
        } else {
            (other.actual != finite.actual && other.expected == finite.expected && !self.few_runs)
                .then(|| format!("The result depends on what the output or scratch memory held before the launch. {PRESET}"))
        }
    }

    /// Says whether the answer is a value that the kernel made up, as it does from a wrong identity.
    fn identity(&self, outcome: &Outcome) -> Option<String> {
        let reduction = self.reduction();
        let (actual, value) = (outcome.actual.as_ref()?, number(&outcome.actual)?);
        let (case, scalar) = (&self.case, reduction.element.scalar);
        let line = outcome.wrong().map_or(0, |wrong| wrong.first[0].line);
        let lines = Lines::new(&case.shape, &case.input);
        let (len, own) = (lines.sets.get(lines.set_of(line))?.len, case.input.sequence(line, 0));
        let in_input = || {
            (0..len.min(MAX_ELEMENTS)).any(|at| {
                scalar.float(own.at(scalar, case.input.phase, at)).to_bits() == value.to_bits()
            })
        };
        let selects = reduction.op.direction().is_some() && !reduction.op.is_arg();
        let absorbs = value == 0.0 && reduction.identity() != 0 && !reduction.op.is_arg();
        let identity = reduction.acc.scalar.show(reduction.identity());
        let own = Answer { scalar: actual.scalar, lanes: [actual.lanes[0]].into_iter().collect() }
            .to_string();
        ((len == 0 && !reduction.op.is_arg() || (selects || absorbs) && !in_input()) && own != identity && case.input.start.is_none() && reduction.gives.first_includes().is_none() && !value.is_nan()).then(|| {
            format!("The answer {own} is not in the input: it may be a wrong identity or padding. The identity of {} is {identity}.", reduction.op)
        })
    }

    /// Says whether the fault goes away when every partial sum fits a result that is narrower than `acc`.
    fn narrow_total(&mut self) -> Option<String> {
        let reduction = self.reduction();
        let (acc, result) = (reduction.acc, reduction.result);
        if result.scalar.holds(acc.scalar) || !reduction.op.adds() {
            return None;
        }
        let narrow = Reduction { acc: result, ..reduction };
        let fitting = plain::all(&narrow, &self.case.shape).into_iter().take(3);
        let results = (self.run)(&fitting.map(|input| self.case.with_input(input)).collect_vec())?;
        (!results.is_empty() && results.iter().all(Experiment::passes)).then(|| {
            format!(
                "Inputs whose partial sums all fit {result} pass, as if the kernel added or stored \
                 those in {result}. With `acc = \"{acc}\"` only the result may be rounded."
            )
        })
    }

    /// What experiments show about a mismatch, a sentence each.
    pub fn explain_mismatch(&mut self, outcome: &Outcome) -> Vec<String> {
        let (case, first) = (self.case.clone(), self.first.shape);
        let mut sentences = Vec::new();
        if self.mutator.target.computes_input() {
            return sentences;
        }
        if case.variant.op.is_fused() {
            return self.explain_fused(outcome);
        }
        sentences.extend(
            self.unwritten(outcome)
                .or_else(|| self.starting_value())
                .or_else(|| self.surroundings(outcome)),
        );
        let reduction = self.mutator.target.reduction(&case.variant);
        let cheap = !self.few_runs && case.shape.bulk() <= 1 << 16;
        if sentences.is_empty() && cheap && case.shape.lines() > 1 && !reduction.op.is_arg() {
            sentences.extend(self.across_lines());
        }
        let affordable = self.mutator.seconds(&case).is_some_and(|seconds| seconds < 0.5);
        if sentences.is_empty() && affordable && !reduction.op.is_arg() {
            sentences.extend(self.far_line(outcome));
        }
        if sentences.is_empty() && cheap && !reduction.op.is_arg() {
            sentences.extend(self.along_scan(outcome));
        }
        let totals = reduction.gives == Gives::Total && (cheap || case.shape.lines() == 1);
        if sentences.is_empty() && self.plain && !self.few_runs && totals {
            let Shape { size, wg, .. } = case.shape;
            sentences.extend(self.try_each_element(size, wg).unwrap_or_default());
            // A few groups of the size that first failed show whether every group loses the same elements.
            let (unit, long) = (first.wg.max(1), first.size);
            let few = if long <= 3 * unit { long } else { 2 * unit + long % unit };
            if (few, first.wg) != (size, wg) && !case.shape.form.is_ragged() && few <= MAX_ELEMENTS
            {
                sentences.extend(self.try_each_element(few, first.wg).unwrap_or_default());
            }
        }
        if sentences.is_empty() {
            sentences.extend(
                self.narrow_total()
                    .or_else(|| self.identity(outcome))
                    .or_else(|| self.contents(outcome)),
            );
        }
        if !self.plain {
            sentences.extend(self.needed_values(outcome));
        }
        sentences.extend(self.low_bits(outcome));
        sentences
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lost_elements_are_named_by_their_pattern() {
        assert_eq!(name(&[124, 249], 260, 125), "lane 124 of every group is");
        assert_eq!(name(&[8, 9, 10], 11, 4), "the last 3 elements, 8 to 10, are");
        assert_eq!(name(&[1, 3, 4], 11, 4), "elements 1 and 3 to 4 are");
    }
}
