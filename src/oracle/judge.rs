//! Holds a kernel's results to what is expected.

use approx::abs_diff_eq;
use smallvec::{SmallVec, smallvec};

use super::expected::{Expectation, Expected, Position};
use super::partials::Partials;
use super::tally::key;
use crate::model::case::Case;
use crate::model::element::{Bits, Scalar};
use crate::model::operator::{NanPolicy, Reduction, Ties};
use crate::model::outcome::{Answer, Outcome, Reason, Trouble, Verdict};
use crate::model::plan::Plan;

impl Expected {
    pub(super) fn admits(&self, folded: Bits) -> bool {
        let actual = f64::from_bits(folded);
        match self {
            Self::Integer(bits) => *bits == folded,
            Self::Float(values) => {
                values.iter().any(|v| v.to_bits() == folded || v.is_nan() && actual.is_nan())
            }
            Self::Near { value, bound } => abs_diff_eq!(actual, *value, epsilon = *bound),
        }
    }

    fn example(&self, acc: Scalar) -> Bits {
        match self {
            Self::Integer(bits) => *bits,
            Self::Float(values) => values[0].to_bits(),
            Self::Near { value, .. } => acc.float(acc.of_float(*value)).to_bits(),
        }
    }
}

/// Folded results in the accumulator's type, unless the host's sum has outgrown it.
fn answer(acc: Scalar, lanes: SmallVec<[Bits; 2]>) -> Answer {
    let narrowed = || lanes.iter().map(|&bits| Scalar::F64.convert(bits, acc));
    let same = |(narrow, &wide): (Bits, &Bits)| {
        acc.convert(narrow, Scalar::F64) == wide || acc.is_nan(narrow)
    };
    match acc.is_float() {
        false => Answer { scalar: acc, lanes },
        true if narrowed().zip(&lanes).all(same) => {
            Answer { scalar: acc, lanes: narrowed().collect() }
        }
        true => Answer { scalar: Scalar::F64, lanes },
    }
}

/// The candidate that wins, and whether that is right.
fn choose(
    reduction: &Reduction,
    case: &Case,
    wanted: Position,
    candidates: &Partials,
) -> (Bits, bool) {
    let (scalar, index) = (reduction.element.scalar, candidates.buffer.element.scalar);
    let strength = |at: u64| match case.input.at(scalar, 0, at) {
        bits if !scalar.is_nan(bits) => key(scalar, reduction.op.direction().unwrap_or(1), bits),
        _ if reduction.nan == Some(NanPolicy::Propagate) => i128::MAX,
        _ => i128::MIN,
    };
    let inside = |bits: &Bits| (0..i128::from(case.shape.size)).contains(&index.integer(*bits));
    let unwritten = |bits: &Bits| !inside(bits) && *bits == candidates.buffer.poison;
    let poisoned = candidates.by_parts(|part| part.lane(0).find(unwritten));
    if let Some(poison) = poisoned.into_iter().flatten().next() {
        return (poison, false);
    }
    let precedence =
        |&at: &u64| (strength(at), if reduction.ties == Ties::Last { at } else { !at });
    let bests = candidates.by_parts(|part| part.lane(0).filter(inside).max_by_key(precedence));
    match bests.into_iter().flatten().max_by_key(precedence) {
        Some(at)
            if at == wanted.index || wanted.any_equal && strength(at) == strength(wanted.index) =>
        {
            (at, true)
        }
        // An index that went negative tells more than the runner-up.
        best => {
            let wrapped = candidates.lane(0).find(|&bits| bits == wanted.index & index.mask());
            (wrapped.or(best).or(candidates.lane(0).next()).unwrap_or(index.mask()), false)
        }
    }
}

impl Expectation {
    /// Judges the bytes of a plan's `values` and `positions`.
    pub fn judge(
        &self,
        reduction: &Reduction,
        case: &Case,
        plan: &Plan,
        values: &[u8],
        positions: &[u8],
    ) -> Outcome {
        let acc = reduction.acc.scalar;
        let values = plan
            .values
            .map(|cells| Partials { buffer: &plan.buffers[cells.buffer], bytes: values });
        let positions = plan
            .positions
            .map(|cells| Partials { buffer: &plan.buffers[cells.buffer], bytes: positions });
        let of_position = self.position.zip(positions).map(|(wanted, candidates)| {
            let (chosen, right) = choose(reduction, case, wanted, &candidates);
            let expected = Answer { scalar: Scalar::U64, lanes: smallvec![wanted.index] };
            let actual =
                Answer { scalar: candidates.buffer.element.scalar, lanes: smallvec![chosen] };
            (right, expected, actual, candidates)
        });
        let of_values = values.map(|partials| {
            let lanes = 0..self.lanes.len();
            let folded: SmallVec<_> =
                lanes.map(|lane| partials.fold(reduction.op, lane, self.skip_nan)).collect();
            let right =
                self.lanes.iter().zip(&folded).all(|(expected, &actual)| expected.admits(actual));
            let expected =
                answer(acc, self.lanes.iter().map(|expected| expected.example(acc)).collect());
            (right, expected, answer(acc, folded), partials)
        });
        // The first check that fails is the one reported; if none does, the first.
        let check = of_position.into_iter().chain(of_values).min_by_key(|check| check.0);
        let (right, expected, actual, partials) = check.expect("a plan has values or positions");
        let mut outcome = Outcome::of(if right { Verdict::Pass } else { Verdict::Mismatch });
        (outcome.expected, outcome.actual, outcome.traits) =
            (Some(expected), Some(actual), self.traits);
        if !right {
            let bound = self.lanes.iter().find_map(|lane| match lane {
                Expected::Near { bound, .. } => {
                    Some(format!("rounding allows a difference of {bound:.1e}"))
                }
                _ => None,
            });
            let unwritten = partials.unwritten();
            let reason = unwritten.is_some().then_some(Reason::Unwritten);
            let trouble = |detail| Trouble { detail, reason, ..Trouble::default() }.into();
            outcome.trouble = unwritten.or(bound).map(trouble);
        }
        outcome
    }
}
