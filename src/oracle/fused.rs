//! The oracle of fused operators, which gives each result with the error that a sound kernel may have.

#[cfg(test)]
mod tests;

use smallvec::smallvec;

use super::expectation::{Expectation, Known, Line, NO_RESULT, Oracle};
use super::expected::{Expected, ONLY_NAN, OUT_OF_RANGE, Total, Unsound};
use super::statistics::{Passes, Statistics};
use crate::model::input::Input;
use crate::model::lines::LineSet;
use crate::model::operator::{Gives, Reduction};
use crate::model::outcome::Traits;

pub struct Fused<'a> {
    pub reduction: &'a Reduction,
    pub input: &'a Input,
}

fn total(reduction: &Reduction, statistics: &Statistics) -> Result<Total, Unsound> {
    let (total, tolerance) = (statistics.total, reduction.fused.tolerance);
    // Picking one of the terms rounds nothing.
    let is_exact = reduction.op.fold().direction().is_some() && tolerance == 0.0;
    let expected = match is_exact && total.value != 0.0 {
        true => Expected::Float(smallvec![total.value]).rounded(reduction)?,
        false => total.expected(reduction.result.scalar, tolerance).ok_or(OUT_OF_RANGE)?,
    };
    let skip_nan = statistics.traits.contains(Traits::NAN) && !total.value.is_nan();
    Ok(Total { skip_nan, ..expected.into() })
}

impl Oracle for Fused<'_> {
    fn line(&mut self, set: &LineSet) -> Result<Line, Unsound> {
        let reduction = self.reduction;
        let passes = Passes::of(reduction, self.input, set.first, set.len)?;
        let Some(statistics) = Statistics::new(reduction, &passes)? else {
            let traits = Traits::default().with(Traits::NAN, passes.mean.values().any(f64::is_nan));
            return Ok(Line { total: None, known: Some(Known::Undefined), traits });
        };
        let total = (reduction.gives != Gives::Each).then(|| total(reduction, &statistics));
        let known = Some(Known::Statistics(statistics));
        Ok(Line { total: total.transpose()?, known, traits: statistics.traits })
    }

    fn review(&self, expectation: &Expectation) -> Result<(), Unsound> {
        let Expectation { known, traits, .. } = expectation;
        if traits.contains(Traits::NAN) && known.iter().all(|known| *known == Known::Undefined) {
            Err(ONLY_NAN)
        } else if self.reduction.gives != Gives::Each && expectation.lacks_totals() {
            Err(NO_RESULT)
        } else {
            Ok(())
        }
    }
}
