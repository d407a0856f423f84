//! Folds a kernel's partial results and holds them to what is expected.

use approx::abs_diff_eq;
use smallvec::{SmallVec, smallvec};

use super::expected::{Expectation, Expected, Position};
use super::tally::{join_words, key};
use crate::case::Case;
use crate::element::{Bits, Scalar};
use crate::operator::{NanPolicy, Operator, Reduction, Ties};
use crate::outcome::{Answer, Outcome, Trouble, Verdict};
use crate::plan::{Buffer, Contents, Plan};

/// The cells of a result buffer.
struct Partials<'a> {
    buffer: &'a Buffer,
    bytes: &'a [u8],
}

impl Partials<'_> {
    fn lane(&self, lane: usize) -> impl Iterator<Item = Bits> {
        let (scalar, stride) = (self.buffer.element.scalar, self.buffer.element.bytes());
        let skip = lane * scalar.bytes() as usize;
        self.bytes.chunks_exact(stride as usize).map(move |cell| scalar.read(&cell[skip..]))
    }

    /// The result for one component: an integer's bits, or a float's once widened to f64.
    fn fold(&self, op: Operator, lane: usize, skip_nan: bool) -> Bits {
        let acc = self.buffer.element.scalar;
        if acc == Scalar::Bool {
            return self
                .lane(lane)
                .fold(op.identity(acc, true), |a, b| join_words(op, acc, a, (b != 0).into()));
        } else if !acc.is_float() {
            return self.lane(lane).fold(op.identity(acc, true), |a, b| join_words(op, acc, a, b));
        }
        let floats = self
            .lane(lane)
            .map(|bits| acc.float(bits))
            .filter(|value| !(skip_nan && value.is_nan()));
        let start = acc.float(op.identity(acc, true));
        let pick = |wanted| {
            move |a: f64, b: f64| {
                if b.is_nan() || !a.is_nan() && b.total_cmp(&a) == wanted { b } else { a }
            }
        };
        let result = match op.direction() {
            Some(1) => floats.fold(start, pick(std::cmp::Ordering::Greater)),
            Some(_) => floats.fold(start, pick(std::cmp::Ordering::Less)),
            None if op == Operator::Product => floats.product(),
            None => floats.fold(start, |a, b| a + b),
        };
        result.to_bits()
    }

    /// Says which cells still hold their poison, if any does.
    fn unwritten(&self) -> Option<String> {
        let Buffer { role, contents, poison, element, .. } = *self.buffer;
        // In a narrow type the poison is too often a result as well.
        if contents != Contents::Poisoned
            || element.scalar.bytes() < 4 && !element.scalar.is_float()
        {
            return None;
        }
        let mut cells = self.lane(0).enumerate().filter(|cell| cell.1 == poison);
        let first = cells.next()?.0;
        Some(match cells.count() {
            0 => format!("`{role}[{first}]` holds poison"),
            more => format!("`{role}[{first}]` and {more} more cells hold poison"),
        })
    }
}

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
    let inside = |bits: &Bits| (0..i128::from(case.size)).contains(&index.integer(*bits));
    let unwritten = |bits: &Bits| !inside(bits) && *bits == candidates.buffer.poison;
    if let Some(poison) = candidates.lane(0).find(unwritten) {
        return (poison, false);
    }
    let precedence =
        |&at: &u64| (strength(at), if reduction.ties == Ties::Last { at } else { !at });
    match candidates.lane(0).filter(inside).max_by_key(precedence) {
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
            let detail = partials.unwritten().or(bound);
            outcome.trouble = detail.map(|detail| Trouble { detail, ..Trouble::default() }.into());
        }
        outcome
    }
}
