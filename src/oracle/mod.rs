//! Works out what a reduction must return, and judges what it did return.

mod dyadic;
mod expected;
mod judge;
mod partials;
mod reference;
mod tally;
#[cfg(test)]
mod tests;

use smallvec::SmallVec;

pub use self::expected::{Expectation, Expected, Position};
use self::reference::Component;
use self::tally::Tally;
use crate::model::input::Input;
use crate::model::operator::{NanPolicy, Reduction};
use crate::model::outcome::Traits;

/// The right results for the first `size` elements of an input, or why no sound check exists.
///
/// Whether a result must be exact is decided from the data alone, so an input that was shrunk or
/// typed in is judged as soundly as a generated one.
pub fn expect(reduction: &Reduction, input: &Input, size: u64) -> Result<Expectation, String> {
    let lanes = (0..reduction.element.lanes.into())
        .map(|lane| Component::new(reduction, input, lane).tally(size));
    let tallies: SmallVec<[Tally; 1]> = match reduction.acc.lanes {
        1 => lanes.reduce(|all, next| all.then(&next, reduction)).into_iter().collect(),
        _ => lanes.collect(),
    };
    Ok(Expectation {
        lanes: tallies.iter().map(|tally| tally.expected(reduction)).collect::<Result<_, _>>()?,
        position: reduction.op.is_arg().then(|| tallies[0].position(reduction)).transpose()?,
        skip_nan: reduction.nan == Some(NanPolicy::Ignore)
            && tallies.iter().any(|tally| tally.nans.is_some()),
        traits: tallies
            .iter()
            .fold(Traits::default(), |all, tally| all.with(tally.traits(reduction), true)),
    })
}
