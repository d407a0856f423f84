//! The right results of every line of a case, and of every start of a line.

use smallvec::SmallVec;

use super::expected::{Expected, Total, Unsound};
use super::fused::{self, Known};
use super::reference::Component;
use super::tally::Tally;
use crate::model::input::Input;
use crate::model::lines::{LineSet, Lines};
use crate::model::operator::{NanPolicy, Operator, Reduction};
use crate::model::outcome::Traits;
use crate::model::shape::Shape;

const INEXACT_SCAN: Unsound = "a scan is judged only where every partial result is exact";

/// How to judge a case's results.
#[derive(Clone, Debug, PartialEq)]
pub struct Expectation {
    pub lines: Lines,
    /// One for each set of lines. A line has none if its result is not defined, as for some empty
    /// ones and for a NaN that nothing is promised for. None of its scan is judged then.
    pub totals: SmallVec<[Option<Total>; 1]>,
    /// For a fused operator, what else is known of each set.
    pub known: Vec<Known>,
    pub traits: Traits,
}

impl Expectation {
    /// Whether some line has elements and no defined result, so that a function may refuse the input.
    pub fn leaves_a_line_open(&self) -> bool {
        let open = |number: usize| match self.known.get(number) {
            None => self.totals[number].is_none(),
            Some(Known::Listed(outputs)) => outputs[0].iter().all(Option::is_none),
            Some(known) => *known == Known::Nothing,
        };
        self.lines.sets.iter().enumerate().any(|(number, set)| set.len > 0 && open(number))
    }
}

/// The right results for an input, or why no sound check exists.
///
/// Whether a result must be exact is decided from the data alone, so an input that was shrunk or
/// typed in is judged as soundly as a generated one.
pub fn expect(reduction: &Reduction, input: &Input, shape: &Shape) -> Result<Expectation, Unsound> {
    if reduction.op.is_fused() {
        return fused::expect(reduction, input, shape);
    }
    let lines = Lines::new(shape, input);
    let (mut totals, mut traits, mut undefined) = (SmallVec::new(), Traits::default(), None);
    for set in &lines.sets {
        let mut prefixes = Prefixes::new(reduction, input, set.first);
        let tallies = prefixes.tallies(set.len);
        traits = tallies.iter().fold(traits, |all, tally| all.with(tally.traits(reduction), true));
        let inexact =
            |tally: &Tally| matches!(tally.expected(reduction), Ok(Expected::Near { .. }));
        let spoiled = reduction.nan.is_none() && tallies.iter().any(|tally| tally.nans.is_some());
        totals.push(match total(reduction, &tallies) {
            // Some scans subtract, so their errors are not those of any order of addition.
            Ok(_) if reduction.gives.lead().is_some() && tallies.iter().any(inexact) => {
                return Err(INEXACT_SCAN);
            }
            Ok(total) => Some(total),
            Err(reason) if set.len > 0 && !spoiled => return Err(reason),
            Err(reason) => {
                undefined = Some(reason);
                None
            }
        });
    }
    let judged = |(set, total): (&LineSet, &Option<Total>)| {
        total.is_some() && (set.len > 0 || !traits.contains(Traits::NAN))
    };
    match undefined.filter(|_| !lines.sets.iter().zip(&totals).any(judged)) {
        Some(reason) => Err(reason),
        None => Ok(Expectation { lines, totals, known: Vec::new(), traits }),
    }
}

fn total(reduction: &Reduction, tallies: &[Tally]) -> Result<Total, Unsound> {
    let expected = |tally: &Tally| tally.expected(reduction)?.rounded(reduction);
    Ok(Total {
        lanes: tallies.iter().map(expected).collect::<Result<_, _>>()?,
        position: reduction.op.is_arg().then(|| tallies[0].position(reduction)).transpose()?,
        skip_nan: reduction.nan == Some(NanPolicy::Ignore)
            && tallies.iter().any(|tally| tally.nans.is_some()),
    })
}

/// The results for the starts of one line. Each costs little if it is longer than the last.
pub struct Prefixes<'a> {
    reduction: &'a Reduction,
    start: Option<Tally>,
    components: SmallVec<[(Component<'a>, Tally); 1]>,
}

impl<'a> Prefixes<'a> {
    pub fn new(reduction: &'a Reduction, input: &'a Input, line: u64) -> Self {
        // The start joins the result as it is, whatever the operator first does to an element.
        let op = if reduction.op.adds() { Operator::Sum } else { reduction.op };
        let start = input.start.filter(|_| reduction.starts);
        let start = start.map(|bits| Tally::of(&Reduction { op, ..*reduction }, bits, 0));
        let component = |lane| (Component::new(reduction, input, line, lane), Tally::EMPTY);
        Self {
            reduction,
            start,
            components: (0..reduction.element.lanes.into()).map(component).collect(),
        }
    }

    /// A tally for each component of the accumulator.
    pub(super) fn tallies(&mut self, len: u64) -> SmallVec<[Tally; 1]> {
        let reduction = self.reduction;
        let lanes = self.components.iter_mut().map(|(component, tally)| {
            let known = std::mem::replace(tally, Tally::EMPTY);
            *tally = component.extend(if known.len > len { Tally::EMPTY } else { known }, len);
            tally.clone()
        });
        let started = |tally: Tally| match &self.start {
            Some(start) => start.then(&tally, reduction),
            None => tally,
        };
        match reduction.acc.lanes {
            1 => lanes
                .reduce(|all, next| all.then(&next, reduction))
                .into_iter()
                .map(started)
                .collect(),
            _ => lanes.map(started).collect(),
        }
    }

    /// The right result for the first `len` elements.
    pub fn total(&mut self, len: u64) -> Result<Total, Unsound> {
        total(self.reduction, &self.tallies(len))
    }
}
