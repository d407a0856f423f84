//! Measures what a target's cases take, so that a search that is given a time can size its rounds.
//!
//! The search models the cost of a case, but cannot know what a user's function adds to it.

/// A round may take this many seconds beyond twice its estimate.
const ROUND: f64 = 0.5;
/// A function is slow from this many seconds a call on.
const SLOW: f64 = 0.1;

#[derive(Default)]
pub struct Pace {
    /// The fewest seconds for each case that a round has taken.
    call: Option<f64>,
    /// What recent rounds took beyond that, and what they were estimated at.
    recent: (f64, f64),
}

impl Pace {
    pub fn observe(&mut self, cases: usize, estimate: f64, seconds: f64) {
        if cases > 0 {
            let call = self.call.unwrap_or(f64::INFINITY).min(seconds / cases as f64);
            let beyond = seconds - call * cases as f64;
            self.recent = (self.recent.0 / 2.0 + beyond, self.recent.1 / 2.0 + estimate);
            self.call = Some(call);
        }
    }

    pub fn call(&self) -> f64 {
        self.call.unwrap_or(0.0)
    }

    pub fn is_slow(&self) -> bool {
        self.call() >= SLOW
    }

    /// How many of a round's cases to run, with this many seconds `left`. It is 0 if not even one would end in time.
    pub fn affords(&self, cases: usize, estimate: f64, left: f64) -> usize {
        let ratio = if self.recent.1 > 0.0 { self.recent.0 / self.recent.1 } else { 1.0 };
        let each = self.call() + ratio * estimate / cases as f64;
        let in_a_round = ((ROUND + 2.0 * estimate) / each).max(1.0);
        (in_a_round.min((left + ROUND) / each) as usize).min(cases)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_follow_the_measured_cost_and_end_with_the_time() {
        let (mut quick, mut slow) = (Pace::default(), Pace::default());
        // The first round holds the start of a worker.
        for (cases, estimate, seconds) in [(8, 0.001, 2.0), (1000, 0.08, 0.1)] {
            quick.observe(cases, estimate, seconds);
            slow.observe(cases, estimate, seconds + 0.2 * cases as f64);
        }
        assert_eq!((quick.is_slow(), slow.is_slow()), (false, true));
        assert_eq!([&quick, &slow].map(|it| it.affords(4096, 0.08, 9.0)), [4096, 3]);
        assert_eq!(slow.affords(4096, 0.08, 0.0), 2);

        quick.observe(1, 0.5, 2.0);
        assert_eq!([9.0, 0.1].map(|left| quick.affords(1, 1.0, left)), [1, 0]);
    }
}
