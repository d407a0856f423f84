//! Finds out whether a failure needs the poison around its input.

use super::Explainer;
use crate::model::case::{Case, Poison};
use crate::model::outcome::Outcome;

impl Explainer<'_> {
    /// Whether a wrong result changes with what lies around the inputs, if it is wrong with harmless values there.
    pub(super) fn reads_outside(&mut self) -> Option<bool> {
        let scalar = self.case.variant.element.scalar;
        let around =
            |value| Case { poison: Poison::Around(scalar.of_float(value)), ..self.case.clone() };
        // A worker judges its first wrong result with more care than the next, so that one is not compared.
        let cases = [0.0, 0.0, -3.0].map(around);
        let [_, first, second] = &(self.run)(&cases)?[..] else { return None };
        Some(!first.shows || first.outcome.actual != second.outcome.actual)
    }

    /// Whether the case fails with the very same result when harmless values surround its input.
    pub fn ignores_poison(&mut self, outcome: &Outcome) -> bool {
        if self.case.shape.is_named() {
            return self.reads_outside() == Some(false);
        }
        let neutral = self.reduction().neutral();
        self.once(Case { poison: Poison::Around(neutral), ..self.case.clone() }).is_some_and(|it| {
            it.shows
                && it.outcome.actual == outcome.actual
                && it.outcome.detail() == outcome.detail()
        })
    }
}
