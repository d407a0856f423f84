//! Finds out whether a failure needs the poison around its input.

use super::Explainer;
use crate::model::case::{Case, Poison};
use crate::model::outcome::Outcome;

impl Explainer<'_> {
    /// Whether the case fails with the very same result when harmless values surround its input.
    pub fn ignores_poison(&mut self, outcome: &Outcome) -> bool {
        let neutral = self.reduction().neutral();
        self.once(Case { poison: Poison::Around(neutral), ..self.case.clone() }).is_some_and(|it| {
            it.shows
                && it.outcome.actual == outcome.actual
                && it.outcome.detail() == outcome.detail()
        })
    }
}
