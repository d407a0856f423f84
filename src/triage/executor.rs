//! What triage needs from whatever runs its cases.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::model::case::Case;
use crate::model::device::Device;
use crate::model::outcome::Outcome;
use crate::model::sanitizer::Sanitizer;

/// How long a case may run before it is called a hang.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timeout {
    /// For a target that is known to hang.
    Short,
    /// As in the search.
    Normal,
    /// A hang must outlast this before it is reported.
    Long,
}

/// Runs one target's cases on one device, in a worker that may die.
pub trait Executor: Send + Sized {
    fn device(&self) -> &Device;

    /// The sanitizer that every case runs under, if any.
    fn sanitizer(&self) -> Option<Sanitizer>;

    /// Fills in missing outcomes until a worker dies, and returns the number of the case that killed
    /// it. An error means that the run was stopped, `deadline` has passed or the device is unusable.
    fn run(
        &mut self,
        cases: &[Case],
        outcomes: &mut [Option<Outcome>],
        timeout: Timeout,
        deadline: Option<Instant>,
    ) -> Result<Option<usize>>;

    /// Ends the worker, so that the next case meets a fresh one.
    fn restart(&mut self);

    /// The time that a case is given on an idle machine.
    fn time_limit(&self, case: &Case, timeout: Timeout) -> Duration;

    /// Whether a case that timed out is only too slow, and would have ended.
    fn is_slow(&mut self, case: &Case) -> Result<bool>;

    /// Another executor on this device, with a worker of its own.
    fn duplicate(&self) -> Self;

    /// An executor for each of the run's other devices that has this one's API.
    fn others(&self) -> Vec<Self>;

    /// An executor for each check of a simulator that watches every access; none if there is no such.
    fn sanitizers(&self) -> Vec<Self>;
}
