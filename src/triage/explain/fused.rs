//! Says what a fused operator's wrong results equal, by holding known mistakes to them.

use itertools::{Itertools, chain, iproduct};

use super::lines::named;
use super::{Experiment, Explainer};
use crate::generate::plain;
use crate::model::case::Case;
use crate::model::element::Scalar;
use crate::model::input::{Base, Input, Sequence};
use crate::model::lines::Lines;
use crate::model::operator::{Operator, Reduction};
use crate::model::outcome::{Outcome, Traits};
use crate::model::plan::Plan;
use crate::oracle::{Mistake, Pass};

/// The most elements that are each tried alone.
const MAX_ELEMENTS: u64 = 1100;
/// The inputs of every style that a mistake must fit, beside the plain ones.
const VARIED: u64 = 24;

const MASK_NEEDED: &str = "The fault needs a masked element: with a large negative number for each -inf it passes. \
    `infinities = false` rules those out.";
const MASKS_MEET: &str = "With a large negative number for each -inf it passes. exp(-inf - -inf) is NaN, \
    as when a part of a line starts with a masked element.";
const ZEROS: &str = "The fault needs a line of zeros: with a 1 for the first of them it passes.";
const OVERFLOWS: &str = "It overflows because the maximum is not subtracted: with the maximum taken from each element it passes.";
const PARTLY_SHIFTED: &str = "With the maximum taken from each element it passes, so the kernel does not subtract all of it.";
const UNDERFLOWS: &str = "It underflows because the maximum is not subtracted, or starts at 0: \
    with the maximum taken from each element it passes.";
const CANCELS: &str = "With the same spread around zero it passes, as when the variance is the mean square less the squared mean \
    and the two cancel. `shifted = false` rules such lines out.";
const FAR: &str = "The line lies far from zero: with its maximum taken from each element it passes. \
    `shifted = false` rules such lines out.";
const SQUARES_LEAVE_ACC: &str = "With the elements scaled to 1 it passes, so their squares leave the accumulator's range though the result fits.";
const SQUARES_LEAVE_F16: &str = "With smaller elements it passes, as when their squares are kept in f16 and overflow. \
    `acc = \"f16\"` allows that.";

fn sentence(mistake: &Mistake, op: Operator, len: u64) -> String {
    let within = |pass: &Pass, preposition| match pass {
        Pass::Every => String::new(),
        Pass::Mean => format!(" {preposition} the mean"),
        Pass::Variance => format!(" {preposition} the variance"),
    };
    let zeros =
        |count: u64| if count == 1 { "1 zero were".into() } else { format!("{count} zeros were") };
    let elements = |places: &[u64]| named("element", places.iter().copied());
    match mistake {
        Mistake::Missing(places, pass) => {
            format!("{} were missing{}", elements(places), within(pass, "from"))
        }
        Mistake::Doubled(places, pass) => {
            format!("{} were counted twice{}", elements(places), within(pass, "in"))
        }
        Mistake::Zeros(count, pass) => format!("{} added{}", zeros(*count), within(pass, "to")),
        Mistake::Padded(count) => format!("{} added, and counted in the length", zeros(*count)),
        Mistake::Divisor(divisor, Pass::Variance) if op.correction() > 0 => {
            format!(
                "the squares were divided by {}, not {}",
                divisor - op.correction(),
                len - op.correction()
            )
        }
        Mistake::Divisor(divisor, pass) => {
            format!("divided by {divisor}, not {len}{}", within(pass, "in"))
        }
        Mistake::Uncentred => "the mean were not subtracted".into(),
        Mistake::NoEps => "eps were left out".into(),
        Mistake::OwnEps(eps) => format!("eps were always {eps:e}"),
        Mistake::EpsAfterRoot => "eps were added to the square root, not under it".into(),
        Mistake::EpsBeforeDivision => {
            "eps were added to the sum, before it is divided by the length".into()
        }
        Mistake::NoWeight => "the weight were not applied".into(),
        Mistake::NoBias => "the bias were not added".into(),
        Mistake::BiasBeforeWeight => "the bias were added before the weight is applied".into(),
        Mistake::FactorsRepeat(period) => format!("element i took the weight at i % {period}"),
    }
}

/// The mistakes worth trying on lines of `len` elements. `suspects` are the positions that fail when
/// they hold a line's only loud element.
fn candidates(reduction: &Reduction, len: u64, wg: u64, suspects: &[Vec<u64>]) -> Vec<Mistake> {
    let op = reduction.op;
    let passes =
        if op.centres() { &[Pass::Every, Pass::Variance, Pass::Mean][..] } else { &[Pass::Every] };
    let padded =
        [wg, 32, 2, 4, 8, 16, 64, 128, 2 * wg, 4 * wg].map(|unit| len.next_multiple_of(unit));
    let longer = chain!(padded, [len.next_power_of_two(), len + 1])
        .filter(|&it| it > len)
        .unique()
        .collect_vec();
    let divides = op.divides_by_length();
    let divisors =
        longer.iter().copied().chain([len - 1, wg]).filter(|&it| divides && it != len && it > 0);
    let mut all = iproduct!(divisors, passes)
        .map(|(divisor, &pass)| Mistake::Divisor(divisor, pass))
        .collect_vec();
    for (places, &pass) in iproduct!(suspects, passes) {
        all.extend([
            Mistake::Missing(places.clone(), pass),
            Mistake::Doubled(places.clone(), pass),
        ]);
    }
    all.extend(
        iproduct!(&longer, passes).map(|(longer, &pass)| Mistake::Zeros(longer - len, pass)),
    );
    all.extend(longer.iter().filter(|_| divides).map(|longer| Mistake::Padded(longer - len)));
    all.extend(op.centres().then_some(Mistake::Uncentred));
    if op.is_weighted() {
        all.extend([Mistake::NoEps, Mistake::EpsAfterRoot, Mistake::EpsBeforeDivision]);
        all.extend([1e-5, 1e-6, 1e-8, 1e-12].map(Mistake::OwnEps));
        all.extend([
            Mistake::NoWeight,
            Mistake::NoBias,
            Mistake::BiasBeforeWeight,
            Mistake::FactorsRepeat(wg),
        ]);
    }
    all
}

/// How many of the wrong results a mistake gives, or None if it contradicts any result.
fn explained(
    mistake: &Mistake,
    reduction: &Reduction,
    (case, plan): (&Case, &Plan),
    outcome: &Outcome,
) -> Option<usize> {
    let alone = outcome.actual.as_ref().map(|actual| (0, 0, actual.scalar.float(actual.lanes[0])));
    let results = match outcome.wrong() {
        Some(wrong) if wrong.further.is_some() => Vec::new(),
        Some(wrong) => wrong
            .first
            .iter()
            .map(|it| (it.line, it.at.unwrap_or(0), f64::from_bits(it.actual)))
            .collect(),
        // A pass shows its first result, unless the results were checked where they lie.
        None => alone.into_iter().collect(),
    };
    let (lines, mut count) = (Lines::new(&case.shape, &case.input), 0);
    for results in results.chunk_by(|a, b| a.0 == b.0) {
        let line = (results[0].0, lines.sets[lines.set_of(results[0].0)].len);
        let Some(given) = mistake.results(reduction, (&case.input, plan), line) else { continue };
        for (expected, actual) in
            results.iter().filter_map(|&(_, at, actual)| Some((given(at)?, actual)))
        {
            expected.admits(actual.to_bits()).then_some(())?;
            count += usize::from(outcome.verdict.is_finding());
        }
    }
    Some(count)
}

impl Explainer<'_> {
    /// The case with each value changed, if its input lists them.
    fn changed(&self, change: impl Fn(f64) -> f64) -> Option<Case> {
        let (mut case, scalar) = (self.case.clone(), self.case.variant.element.scalar);
        let change = |bits| scalar.of_float(change(scalar.float(bits)));
        for sequence in &mut case.input.streams {
            let Base::Flat(value) = sequence.base else { return None };
            let plants = sequence
                .plants(case.shape.size)
                .iter()
                .map(|&(at, bits)| (at, change(bits)))
                .collect_vec();
            *sequence = Sequence::flat(change(value)).with(plants);
        }
        Some(case)
    }

    fn passes_with(&mut self, change: impl Fn(f64) -> f64) -> bool {
        self.changed(change).and_then(|case| self.once(case)).is_some_and(|tried| tried.passes())
    }

    /// Says whether the fault goes away once the line's values are ordinary ones.
    fn range(&mut self, outcome: &Outcome, line: u64) -> Option<String> {
        let (op, scalar) = (self.case.variant.op, self.case.variant.element.scalar);
        let (sequence, len) = (self.case.input.sequence(line, 0), self.length_of(line));
        let places = chain!(0..len.min(2), sequence.plants(len).iter().map(|plant| plant.0));
        let values = places
            .map(|at| scalar.float(sequence.at(scalar, self.case.input.phase, at)))
            .collect_vec();
        let (first, top) = (*values.first()?, values.iter().copied().reduce(f64::max)?);
        let largest = values.iter().fold(0.0, |most: f64, value| most.max(value.abs()));
        let zeros = largest == 0.0 && sequence.base == Base::Flat(0);
        let (shifted, finite) =
            (outcome.traits.contains(Traits::SHIFTED), super::number(&outcome.actual)?.is_finite());
        let (masked, referred) = (outcome.traits.contains(Traits::INFINITE), op.is_user_defined());
        let squares_overflow =
            scalar == Scalar::F16 && largest > 255.0 && !op.exponentiates() && !referred;
        let sentence = if masked && self.passes_with(|x| x.max(top.max(0.0) - 1e4)) {
            if finite || referred { MASK_NEEDED } else { MASKS_MEET }
        } else if zeros && !finite && self.passes_with_a_one() {
            ZEROS
        } else if op.exponentiates() && shifted && self.passes_with(|x| x - top) {
            match top > 0.0 {
                true if !finite => OVERFLOWS,
                true => PARTLY_SHIFTED,
                false => UNDERFLOWS,
            }
        } else if op.centres() && shifted && first.abs() > 16.0 && self.passes_with(|x| x - first) {
            CANCELS
        } else if referred && top.abs() > 32.0 && self.passes_with(|x| x - top) {
            FAR
        } else if outcome.traits.contains(Traits::WIDE) && self.passes_with(|x| x / largest) {
            SQUARES_LEAVE_ACC
        } else if squares_overflow && self.passes_with(|x| x / 64.0) {
            SQUARES_LEAVE_F16
        } else {
            return None;
        };
        Some(sentence.into())
    }

    fn passes_with_a_one(&mut self) -> bool {
        let one = self.case.variant.element.scalar.of_integer(1);
        let case = self.with_values(Input {
            eps: self.case.input.eps,
            ..Sequence::flat(0).with([(0, one)]).into()
        });
        self.once(case).is_some_and(|tried| tried.passes())
    }

    /// Finds the simplest mistake that gives what the kernel gave on each of many inputs.
    fn mistake(&mut self, outcome: &Outcome, line: u64) -> Option<String> {
        let (reduction, case, len) = (self.reduction(), self.case.clone(), self.length_of(line));
        let cheap = self.mutator.seconds(&case)? < 0.002 && !self.few_runs;
        let planted = case.input.sequence(line, 0).plants(len).iter().map(|plant| plant.0);
        let places = match len {
            ..=MAX_ELEMENTS if cheap => (0..len).collect_vec(),
            _ => planted.chain([len.checked_sub(1)?]).unique().take(4).collect(),
        };
        let alone = places.iter().map(|&at| {
            self.with_values(Input { eps: case.input.eps, ..plain::one_hot(&reduction, at) })
        });
        let others = chain!(
            self.mutator.plain(&case, case.shape),
            self.mutator.varied(&case, case.shape, VARIED)
        );
        let others = others
            .take(if cheap { usize::MAX } else { 2 })
            .map(|other| self.with_values(other.input));
        let cases = alone.chain(others).collect_vec();
        let results = (self.run)(&cases)?;
        let failing =
            places.iter().zip(&results).filter(|it| it.1.shows).map(|it| *it.0).collect_vec();
        let suspects = chain!([failing.clone()], failing.iter().take(8).map(|&at| vec![at]));
        let suspects = suspects.filter(|places| !places.is_empty()).unique().collect_vec();
        let tried = cases.iter().zip(&results).filter(|(_, tried)| tried.shows || tried.passes());
        let tried = chain!([(&case, outcome)], tried.map(|(case, tried)| (case, &tried.outcome)));
        let plan = |case| self.mutator.target.plan(case, self.mutator.device).ok();
        let tried =
            tried.filter_map(|(case, outcome)| Some((case, outcome, plan(case)?))).collect_vec();
        let failures = tried.iter().filter(|it| it.1.verdict.is_finding()).count();
        let fits = |mistake: &Mistake| {
            let counts: Option<Vec<_>> = tried
                .iter()
                .map(|(case, outcome, plan)| explained(mistake, &reduction, (case, plan), outcome))
                .collect();
            // A mistake predicts nothing for a line that it would divide by zero, so three matches do.
            counts.is_some_and(|counts| {
                counts.iter().filter(|&&count| count > 0).count() >= failures.min(3)
            })
        };
        let mistake = candidates(&reduction, len.max(1), case.shape.wg.max(1), &suspects)
            .into_iter()
            .find(fits);
        let shape = case.shape;
        match mistake {
            Some(mistake) => Some(format!(
                "With {shape}, the results are as if {}.",
                sentence(&mistake, reduction.op, len)
            )),
            None if !failing.is_empty() && failing.len() < places.len() => Some(format!(
                "With {shape}, a line that hangs on one element fails if that is {}, and passes for the others that were tried.",
                named("element", failing.into_iter()).replace("elements", "among elements")
            )),
            None => None,
        }
    }

    pub(super) fn explain_fused(&mut self, outcome: &Outcome) -> Vec<String> {
        let shown = super::number(&outcome.actual).map(f64::to_bits);
        let line = outcome.wrong().map_or(0, |wrong| {
            wrong.first.iter().find(|it| Some(it.actual) == shown).unwrap_or(&wrong.first[0]).line
        });
        let further = outcome.wrong().and_then(|wrong| wrong.further);
        let name = |number: usize| {
            let plan = self.mutator.target.plan(&self.case, self.mutator.device).ok()?;
            Some(plan.named_outputs()[number].name)
        };
        let mut sentences =
            Vec::from_iter(further.and_then(name).map(|name| {
                format!("The results are right, but the further output `{name}` is not.")
            }));
        let alone = self.with_values(self.case.input.starting_at_line(line).first_patterns(1));
        let right_alone = self.case.input.patterns > 1
            && self.once(alone).is_some_and(|tried: Experiment| tried.passes());
        let found = self
            .unwritten(outcome)
            .or_else(|| self.surroundings(outcome))
            .or_else(|| (!right_alone).then(|| self.range(outcome, line))?);
        sentences
            .extend(found.or_else(|| self.mistake(outcome, line).filter(|_| further.is_none())));
        if sentences.is_empty() && right_alone {
            let noun = self.noun();
            sentences.push(format!(
                "It passes when every {noun} is the same as {noun} {line}, so that takes something from another."
            ));
        }
        let needs =
            [(Traits::NAN, "a NaN in the input"), (Traits::TINY, "squares that are near eps")];
        let need = needs.iter().find(|need| !self.plain && outcome.traits.contains(need.0));
        sentences.extend(
            need.map(|(_, need)| format!("Plain inputs pass on this shape; this one has {need}.")),
        );
        sentences
    }
}
