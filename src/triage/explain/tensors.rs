//! Explains a failure among several tensors: which output is wrong, and which part of which input it needs.

use itertools::Itertools;

use super::elements::{PRESET, list};
use super::{Experiment, Explainer};
use crate::generate::tensors::{Tensors, counting};
use crate::model::case::{Case, View};
use crate::model::element::Scalar;
use crate::model::input::{Input, TensorInput};
use crate::model::outcome::{Outcome, Reason};
use crate::model::shape::{Dim, Shape};
use crate::model::tensor::{Miss, PlannedTensor, Role, Subject};

/// The most slices of a dimension that are each tried alone.
const MAX_SLICES: u64 = 400;

fn named(tensor: &PlannedTensor) -> String {
    if tensor.role == Role::Upstream {
        "the upstream gradient".into()
    } else {
        format!("`{}`", tensor.name)
    }
}

/// Slices as `rows 3 to 5`, or as `n = 3 to 5` if the dimension's name is no plural.
fn slices(dim: &str, places: &[u64]) -> String {
    match dim.strip_suffix('s').filter(|stem| stem.len() > 2) {
        Some(stem) => format!("{} {}", if places.len() == 1 { stem } else { dim }, list(places)),
        None => format!("{dim} = {}", list(places)),
    }
}

/// What the wrong value itself suggests.
fn of_value(miss: &Miss, case: &Case) -> Option<String> {
    let ([expected, actual], output) =
        ([miss.expected, miss.actual].map(f64::from_bits), &miss.output);
    let ratios =
        case.shape.named.iter().filter(|it| it.1 > 1).map(|(name, value)| (name, value as f64));
    let is_ratio = |ratio: f64| expected != 0.0 && (actual / expected / ratio - 1.0).abs() < 0.005;
    if !actual.is_finite() {
        let inputs = case.variant.element;
        Some(format!(
            "`{output}` is {actual} where the reference stays finite, also in {inputs}; a step overflows or divides by zero."
        ))
    } else if let Some((name, _)) =
        ratios.clone().find(|&(_, value)| value > 2.0 && is_ratio(value))
    {
        Some(format!("`{output}` is `{name}` times too large."))
    } else {
        let (name, _) =
            ratios.into_iter().find(|&(_, value)| value > 2.0 && is_ratio(1.0 / value))?;
        Some(format!("`{output}` is `{name}` times too small."))
    }
}

impl Explainer<'_> {
    /// Sentences about the smallest case. Experiments are made only if it fails `reliably`.
    pub fn explain_tensors(&mut self, outcome: &Outcome, reliably: bool) -> Vec<String> {
        let tensors = self.mutator.tensors(&self.case);
        let mut sentences = Vec::new();
        if let Some(miss) =
            outcome.miss().filter(|it| !matches!(it.of, Subject::Constant | Subject::Choice))
        {
            let others = miss
                .outputs
                .iter()
                .filter(|name| **name != miss.output)
                .map(|name| format!("`{name}`"))
                .join(", ");
            let others = if others.is_empty() { others } else { format!(", and so is {others}") };
            let (wrong, all) = miss.counts;
            sentences.push(format!(
                "`{}` is wrong in {wrong} of its {all} results{others}.",
                miss.output
            ));
            if outcome.reason() == Some(Reason::Unwritten) {
                sentences.push(format!("`{}` was never written there. {PRESET}", miss.output));
            } else if reliably {
                let stray = (self.reads_outside() == Some(true)).then(|| {
                    format!("`{}` changes with the memory around the inputs, so the code reads outside them.", miss.output)
                });
                let cause = stray
                    .or_else(|| self.stalls(miss))
                    .or_else(|| self.lost_slices(miss, &tensors));
                sentences.extend(cause.or_else(|| of_value(miss, &self.case)));
            }
        }
        if reliably && !self.fatal {
            sentences.extend(self.needs(&tensors));
        }
        let inputs = tensors.inputs.iter().filter(|it| it.role != Role::Upstream);
        sentences.push(format!("The inputs are {}.", inputs.format(", ")));
        sentences
    }

    fn passes(&mut self, input: Input) -> bool {
        input != self.case.input
            && self.once(self.case.with_input(input)).is_some_and(|it| it.passes())
    }

    /// Ones along one dimension, more of them than a sum in a 16-bit type can count.
    fn stalls(&mut self, miss: &Miss) -> Option<String> {
        let scalar = self.case.variant.element.scalar;
        let most = 1u64 << scalar.format().filter(|_| scalar.bytes() == 2)?.precision;
        let longest = self.case.shape.named.iter().max_by_key(|it| it.1)?.0;
        let shape = self.case.shape.with(Dim::Named(longest), 2 * most)?;
        let ones = self.mutator.plain(&self.case, shape).into_iter().next()?;
        let outcome = self.once(ones)?.outcome;
        let seen = outcome.miss().filter(|it| it.output == miss.output)?;
        let [expected, actual] = [seen.expected, seen.actual].map(f64::from_bits);
        (expected == 2.0 * actual && actual == most as f64).then(|| {
            format!("With inputs of ones and {longest} {expected}, `{}` stops at {most}, as a sum does that is kept in {scalar}.", miss.output)
        })
    }

    /// Whether the case passes once an input's indices are distinct. The other dimensions grow to make room.
    fn needs_repeats(&mut self, tensor: &PlannedTensor, own: &TensorInput) -> bool {
        let is_own = |name| Tensors::axis_of(tensor, name).is_some();
        let named = self
            .case
            .shape
            .named
            .map(|name, value| if is_own(name) { value } else { value.max(tensor.count()) });
        let roomy = self.case.with_shape(Shape::of_named(named, self.case.shape.wg));
        let distinct = roomy.with_input(
            roomy.input.with_tensor(TensorInput { lines: counting().into(), ..own.clone() }),
        );
        matches!((self.run)(&[roomy, distinct]).as_deref(), Some([first, second]) if first.shows && second.passes())
    }

    /// Tries each slice of an input alone, to find those that do not reach the output.
    fn lost_slices(&mut self, miss: &Miss, tensors: &Tensors) -> Option<String> {
        let dims = self.case.shape.named.iter().filter(|it| (2..=MAX_SLICES).contains(&it.1));
        let free = tensors
            .inputs
            .iter()
            .rev()
            .filter(|it| it.ranges.is_empty() && it.scalar != Scalar::Bool);
        let free = free.sorted_by_key(|it| {
            (it.role != Role::Upstream, std::cmp::Reverse(it.axes.len()), it.buffer)
        });
        let mut weaker = None;
        for ((dim, len), tensor) in
            dims.sorted_by_key(|it| std::cmp::Reverse(it.1)).cartesian_product(free).take(6)
        {
            if tensor.role != Role::Upstream && Tensors::axis_of(tensor, dim).is_none() {
                continue;
            }
            let view = self.case.input.tensor(tensor.name).and_then(|it| it.view);
            let alone = |at| TensorInput { view, ..tensors.one_slice(tensor, dim, at, 4.0) };
            let cases =
                (0..len).map(|at| self.case.with_input(self.case.input.with_tensor(alone(at))));
            let results = (self.run)(&cases.collect_vec())?;
            let wrong = |tried: &Experiment| {
                tried.outcome.miss().is_some_and(|it| it.outputs.contains(&miss.output))
            };
            let places = (0..).zip(&results).filter(|it| wrong(it.1)).map(|it| it.0).collect_vec();
            if places.is_empty() || !results.iter().any(Experiment::passes) {
                continue;
            }
            let (output, input, places) = (&miss.output, named(tensor), slices(dim, &places));
            let mut misses = results.iter().filter_map(|it| it.outcome.miss());
            if misses.all(|it| it.output != *output || f64::from_bits(it.actual) == 0.0) {
                return Some(format!("`{output}` lacks {places} of {input}."));
            }
            weaker.get_or_insert(format!(
                "With one slice of {input} at a time, `{output}` is wrong only for {places}."
            ));
        }
        weaker
    }

    /// The views and the values without which the case passes.
    fn needs(&mut self, tensors: &Tensors) -> Vec<String> {
        let (input, mut sentences, mut valued) = (self.case.input.clone(), Vec::new(), Vec::new());
        for tensor in &tensors.inputs {
            let Some(own) = input.tensor(tensor.name) else { continue };
            let usual = if tensor.role == Role::Upstream {
                View::Contiguous
            } else {
                self.case.variant.view
            };
            let view = own.view.unwrap_or(usual);
            let with = |lines: Input| input.with_tensor(TensorInput { lines, ..own.clone() });
            let ones = TensorInput::flat(tensor.name, 1.0).lines;
            let is_index = !tensor.scalar.is_float() && !tensor.ranges.is_empty();
            let low = tensor.ranges.first().map_or(0.0, |it| it[0]);
            let dense = TensorInput { view: Some(View::Contiguous), ..own.clone() };
            if view != View::Contiguous && self.passes(input.with_tensor(dense)) {
                let view =
                    if view == View::Offset { "at an offset".into() } else { view.to_string() };
                sentences.push(format!(
                    "It fails only while {} is {view}; the same values pass when contiguous.",
                    named(tensor)
                ));
            } else if is_index
                && tensor.ranges.len() > 1
                && self.passes(with(TensorInput::flat("", low).lines))
            {
                let special = tensor.ranges[1..].iter().map(|range| range[0]).join(" or ");
                sentences.push(format!("It passes when {} has no {special}.", named(tensor)));
            } else if is_index && tensor.count() > 1 && self.needs_repeats(tensor, own) {
                sentences.push(format!(
                    "It passes when {} is 0, 1, 2 and so on, with no value repeated.",
                    named(tensor)
                ));
            } else if !self.plain && self.passes(with(ones)) {
                valued.push(named(tensor));
            }
        }
        sentences.extend((!valued.is_empty()).then(|| {
            format!(
                "It needs these values of {}, and passes with ones in their place.",
                valued.join(" and ")
            )
        }));
        sentences
    }
}
