//! The oracle that asks a target's `reference` what is right, one line at a time.

use serde_json::{Map, json};

use super::expectation::{Expectation, Known, Line, NO_RESULT, Oracle};
use super::expected::{RULED_OUT_INFINITY, SUBNORMAL, TOO_LOOSE, Unsound};
use super::rights::Elementwise;
use super::statistics::estimate::{Arithmetic, Estimate, ulp};
use crate::model::adapter::{Bounds, LineCall, Precision};
use crate::model::case::Case;
use crate::model::element::Scalar;
use crate::model::input::Input;
use crate::model::lines::{LineSet, Lines};
use crate::model::operator::{Gives, NanPolicy, Reduction};
use crate::model::outcome::Traits;
use crate::model::plan::{Contents, Output, Plan, Span};

/// A kernel whose `acc` is not stated may add this many terms in turn in its 16-bit type.
const NARROW_ADDITIONS: f64 = 16.0;

/// Calls the function, and gives the results of each output. An error says what is wrong with it.
type Function<'a> = dyn FnMut(&LineCall) -> Result<Vec<Vec<Bounds>>, String> + 'a;

struct Referred<'a, 'f> {
    function: &'a mut Function<'f>,
    reduction: &'a Reduction,
    case: &'a Case,
    plan: &'a Plan,
    output: Elementwise<'a>,
}

enum Failure {
    Unsound(Unsound),
    Broken(String),
}

impl From<Unsound> for Failure {
    fn from(reason: Unsound) -> Self {
        Self::Unsound(reason)
    }
}

/// As [`expect`](super::expect), by a `reference`. The outer error says what is wrong with that.
pub fn expect_of(
    function: &mut Function,
    reduction: &Reduction,
    case: &Case,
    plan: &Plan,
) -> Result<Result<Expectation, Unsound>, String> {
    let output = Elementwise::new(reduction, &case.input, plan, None);
    let mut oracle = Referred { function, reduction, case, plan, output };
    match Expectation::ask(&mut oracle, Lines::new(&case.shape, &case.input)) {
        Ok(expectation) => Ok(Ok(expectation)),
        Err(Failure::Unsound(reason)) => Ok(Err(reason)),
        Err(Failure::Broken(problem)) => Err(problem),
    }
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

impl<'a> Referred<'a, '_> {
    /// The call for the lines of a set.
    fn call(&self, set: &LineSet) -> LineCall<'a> {
        let Self { reduction, case, plan, .. } = *self;
        let number = |scalar: Scalar, bits| match scalar.is_float() {
            true => json!(scalar.float(bits)),
            false => json!(scalar.integer(bits)),
        };
        let params = case.variant.params.iter().map(|(name, value)| (name.clone(), json!(value)));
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

impl Oracle for Referred<'_, '_> {
    type Error = Failure;

    fn line(&mut self, set: &LineSet) -> Result<Line, Failure> {
        let (reduction, call) = (self.reduction, self.call(set));
        let traits = traits(reduction, &call.arrays[0].1)?;
        if set.len == 0 || traits.contains(Traits::NAN) && reduction.nan.is_none() {
            return Ok(Line { total: None, known: Some(Known::Undefined), traits });
        }
        let narrow = 2.0 * ulp(reduction.element.scalar);
        let estimate = |&[value, below, above]: &Bounds| {
            let promised = !value.is_nan() || reduction.nan == Some(NanPolicy::Propagate);
            let error = below.min(above) + narrow * value.abs();
            (promised && !below.is_nan()).then_some(Estimate { value, error, lean: above - below })
        };
        let outputs = (self.function)(&call).map_err(Failure::Broken)?;
        let known =
            Known::Listed(outputs.iter().map(|it| it.iter().map(estimate).collect()).collect());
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
        if self.case.shape.elements() > 0 && !expectation.known.iter().any(judged) {
            Err("the reference has no finite result for these values")
        } else if self.reduction.gives != Gives::Each && expectation.lacks_totals() {
            Err(NO_RESULT)
        } else {
            Ok(())
        }
    }
}
