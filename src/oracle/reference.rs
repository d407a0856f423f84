//! The oracle that asks a target's `reference` what is right, for many lines at a time.

use itertools::Itertools;
use serde_json::{Map, json};

use super::expectation::{Expectation, Known, Line, NO_RESULT, Oracle};
use super::expected::{RULED_OUT_INFINITY, SUBNORMAL, TOO_LOOSE, Unsound};
use super::rights::Elementwise;
use super::statistics::estimate::{Arithmetic, Estimate, ulp};
use crate::model::adapter::{LineAnswer, LineCall, Precision};
use crate::model::case::Case;
use crate::model::element::Scalar;
use crate::model::input::Input;
use crate::model::lines::{LineSet, Lines};
use crate::model::operator::{Gives, NanPolicy, Reduction};
use crate::model::outcome::Traits;
use crate::model::plan::{Contents, Output, Plan, Span};

/// A kernel whose `acc` is not stated may add this many terms in turn in its 16-bit type.
const NARROW_ADDITIONS: f64 = 16.0;

/// A case whose right results only its `reference` knows.
#[derive(Clone, Copy)]
pub struct Referred<'a> {
    pub reduction: &'a Reduction,
    pub case: &'a Case,
    pub plan: &'a Plan,
}

/// A set of lines, with its call unless it has no defined result.
type Question = (Traits, Option<LineCall>);

/// The oracle for one case, whose questions have been answered in their order.
struct Answered<'a> {
    subject: Referred<'a>,
    output: Elementwise<'a>,
    answers: std::vec::IntoIter<(Traits, Option<(LineCall, LineAnswer)>)>,
}

/// As [`expect`](super::expect), for several cases. `ask` calls the reference, or says what is wrong with it.
pub fn expect_of(
    subjects: &[Referred],
    ask: impl FnOnce(&[&LineCall]) -> Result<Vec<LineAnswer>, String>,
) -> Result<Vec<Result<Expectation, Unsound>>, String> {
    let pose = |subject: &Referred| {
        let lines = Lines::new(&subject.case.shape, &subject.case.input);
        let questions: Vec<_> = lines.sets.iter().map(|set| subject.question(set)).try_collect()?;
        Ok((lines, questions))
    };
    let posed: Vec<Result<_, Unsound>> = subjects.iter().map(pose).collect();
    let questions = posed.iter().flatten().flat_map(|(_, questions)| questions);
    let mut answers = ask(&questions.filter_map(|it| it.1.as_ref()).collect_vec())?.into_iter();
    let expect = |(&subject, posed): (&Referred, Result<(Lines, Vec<Question>), Unsound>)| {
        let ((lines, questions), Referred { reduction, case, plan }) = (posed?, subject);
        let answer = |(traits, call): Question| (traits, call.into_iter().zip(&mut answers).next());
        let answers = questions.into_iter().map(answer).collect_vec().into_iter();
        let output = Elementwise::new(reduction, &case.input, plan, None);
        Expectation::ask(&mut Answered { subject, output, answers }, lines)
    };
    Ok(subjects.iter().zip(posed).map(expect).collect())
}

/// The relative errors of a function on lines of `len` elements.
fn precision(reduction: &Reduction, len: u64) -> Precision {
    let (element, acc, len) = (reduction.element.scalar, reduction.acc.scalar, len as f64);
    let (unit, narrow) = (ulp(acc).min(ulp(Scalar::F32)), acc.bytes() == 2);
    let step = if narrow { ulp(acc) } else { Arithmetic::of(reduction, len).stepwise };
    let additions = if reduction.fused.acc_stated { len } else { len.min(NARROW_ADDITIONS) };
    Precision {
        unit,
        step,
        drift: (len * unit).max(additions * ulp(acc)) / 2.0,
        half: acc == Scalar::F16 || element == Scalar::F16 && !reduction.fused.acc_stated,
    }
}

/// What is out of the ordinary in a line, or why it cannot be judged.
fn traits(reduction: &Reduction, line: &[f64]) -> Result<Traits, Unsound> {
    let any = |test: &dyn Fn(f64) -> bool| line.iter().any(|&x| test(x));
    let smallest = Arithmetic::new(reduction.element.scalar, 0.0).smallest;
    let infinite = any(&f64::is_infinite);
    if reduction.fused.acc_stated && line.len() as f64 * ulp(reduction.acc.scalar) > 0.5 {
        return Err(TOO_LOOSE);
    } else if infinite && !reduction.infinities {
        return Err(RULED_OUT_INFINITY);
    } else if !reduction.subnormals && any(&|x| x != 0.0 && x.abs() < smallest) {
        return Err(SUBNORMAL);
    }
    Ok(Traits::default().with(Traits::INFINITE, infinite).with(Traits::NAN, any(&f64::is_nan)))
}

/// The least and the largest of the finite values.
fn extremes(values: &[f64]) -> (f64, f64) {
    let finite = values.iter().filter(|it| it.is_finite());
    finite.fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), &it| (low.min(it), high.max(it)))
}

/// How many times its span a line's largest magnitude is, or else 1. A mean errs that much more beside the span.
fn remoteness(line: &[f64]) -> f64 {
    let (low, high) = extremes(line);
    if low < high { (high.max(-low) / (high - low)).max(1.0) } else { 1.0 }
}

/// For each value of one output, the least that experiments would allow: what a sum of the line may
/// lose of it, and of the largest value too if they may be differences. NaN stands for no bound.
fn least_errors(values: &[f64], traits: Traits, call: &LineCall) -> impl Fn(f64) -> f64 + use<> {
    let Precision { unit, step, drift, .. } = call.precision;
    let (low, high) = extremes(values);
    let shared = if values.len() > 1 && low < 0.0 {
        (8.0 * unit + (4.0 * unit + step + drift) * remoteness(&call.arrays[0].1)) * high.max(-low)
    } else {
        0.0
    };
    let special = if traits == Traits::default() { f64::NAN } else { 0.0 };
    move |value| match value.is_finite() {
        true => (32.0 * unit + drift) * value.abs() + shared,
        false => special,
    }
}

impl Referred<'_> {
    fn question(&self, set: &LineSet) -> Result<Question, Unsound> {
        let call = self.call(set);
        let traits = traits(self.reduction, &call.arrays[0].1)?;
        let is_open = set.len == 0 || traits.contains(Traits::NAN) && self.reduction.nan.is_none();
        Ok((traits, (!is_open).then_some(call)))
    }

    /// The call for the lines of a set.
    fn call(&self, set: &LineSet) -> LineCall {
        let Self { reduction, case, plan } = *self;
        let number = |scalar: Scalar, bits| match scalar.is_float() {
            true => json!(scalar.float(bits)),
            false => json!(scalar.integer(bits)),
        };
        let params = case.variant.params.iter().map(|&(name, value)| (name.into(), json!(value)));
        let eps = reduction.fused.eps.of(&case.input).map(|eps| ("eps".into(), json!(eps)));
        let named = plan.scalars.iter().map(|&(name, of, bits)| (name.into(), number(of, bits)));
        let mut scalars: Map<_, _> = params.chain(eps).chain(named).collect();
        let mut arrays = Vec::new();
        for given in &plan.inputs {
            let buffer = &plan.buffers[given.buffer];
            let (input, operand): (&Input, _) = match &buffer.contents {
                Contents::Formula(own) => (own, 0),
                &Contents::Input { operand } => (&case.input, operand),
                _ => continue,
            };
            let (scalar, sequence) = (buffer.element.scalar, input.sequence(set.first, operand));
            if given.span == Span::Lines {
                scalars.insert(given.name.into(), number(scalar, sequence.at(scalar, 0, 0)));
            } else {
                let value = |at| scalar.float(sequence.at(scalar, input.phase, at));
                arrays.push((given.name, (0..set.len).map(value).collect()));
            }
        }
        let output = |&Output { name, cells, .. }: &Output| {
            (name, if cells.each { set.len } else { cells.count / case.shape.lines() })
        };
        let outputs = plan.outputs.iter().map(output).collect();
        LineCall { arrays, scalars, outputs, precision: precision(reduction, set.len) }
    }
}

impl Oracle for Answered<'_> {
    fn line(&mut self, _: &LineSet) -> Result<Line, Unsound> {
        let reduction = self.subject.reduction;
        let (traits, answer) = self.answers.next().expect("each set has an answer");
        let Some((call, LineAnswer { values, bounds })) = answer else {
            return Ok(Line { total: None, known: Some(Known::Undefined), traits });
        };
        let (narrow, mut end) = (2.0 * ulp(reduction.element.scalar), 0);
        let output = |&(_, count): &(_, u64)| {
            let places = end..end + count as usize;
            let least = least_errors(&values[places.clone()], traits, &call);
            end = places.end;
            let estimate = |at: usize| {
                let value = values[at];
                let [below, above] =
                    bounds.as_ref().map_or([least(value); 2], |it| [it[0][at], it[1][at]]);
                let promised = !value.is_nan() || reduction.nan == Some(NanPolicy::Propagate);
                let (error, lean) = (below.min(above) + narrow * value.abs(), above - below);
                (promised && !below.is_nan()).then_some(Estimate { value, error, lean })
            };
            places.map(estimate).collect()
        };
        let known = Known::Listed(call.outputs.iter().map(output).collect());
        let total = self.output.at(&known, 0, 0).filter(|_| reduction.gives == Gives::Total);
        Ok(Line { total: total.map(Into::into), known: Some(known), traits })
    }

    fn review(&self, expectation: &Expectation) -> Result<(), Unsound> {
        let judged = |known: &Known| match known {
            Known::Listed(outputs) => {
                (0..outputs[0].len() as u64).any(|at| self.output.at(known, 0, at).is_some())
            }
            _ => false,
        };
        if self.subject.case.shape.elements() > 0 && !expectation.known.iter().any(judged) {
            Err("the reference has no finite result for these values")
        } else if self.subject.reduction.gives != Gives::Each && expectation.lacks_totals() {
            Err(NO_RESULT)
        } else {
            Ok(())
        }
    }
}
