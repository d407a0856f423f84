//! Talks to one worker, and gives it up when it is silent for too long.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::ahead::Ahead;
use super::protocol::{Reply, Request};
use super::watchdog;
use crate::backend::Phase;
use crate::model::case::Case;
use crate::model::outcome::{Outcome, Verdict};

/// How often a waiting client looks at the stop flag. Silence is counted in these.
pub const TICK: Duration = Duration::from_millis(50);

/// Why cases could not be run at all.
#[derive(Debug, thiserror::Error)]
pub enum Halt {
    #[error("the run was stopped, or its time was up")]
    Stopped,
    /// The target file does not fit its kernel.
    #[error("{0}")]
    Misdescribed(String),
    /// The device cannot be opened, or no worker can be started.
    #[error("{0}")]
    Unusable(String),
}

impl From<anyhow::Error> for Halt {
    fn from(error: anyhow::Error) -> Self {
        Self::Unusable(format!("{error:#}"))
    }
}

pub enum Heard {
    Reply(Reply),
    Silence,
    Death(Outcome),
}

/// The connection to a worker, which is a process except in tests. Dropping it ends the worker.
pub trait Link: Send {
    /// If the worker is dead, the next [`listen`](Self::listen) says how it died.
    fn send(&mut self, request: &Request<&Case>);

    /// Waits for the next message, for one [`TICK`] at most.
    fn listen(&mut self) -> Heard;

    /// What the worker has printed, and nobody has taken.
    fn printed(&mut self) -> String;

    /// Gives and forgets that text, once the worker has been `quiet` for this long.
    fn take_printed(&mut self, quiet: Duration) -> String;

    /// Leaves the worker for the caller's next check.
    fn leave(self: Box<Self>) {}
}

/// The last few lines of what a process printed.
pub fn last_words(printed: &str) -> String {
    printed.lines().filter(|line| !line.trim().is_empty()).tail(4).join("\n")
}

/// A request that ended with its worker.
pub struct Loss {
    pub outcome: Outcome,
    /// What the worker had last said that it was doing.
    pub phase: Phase,
    /// The number of the case to blame, if it is known.
    pub owner: Option<usize>,
}

/// How to wait for one answer.
pub struct Watch<'a> {
    pub stop: &'a AtomicBool,
    /// When to stop waiting, unless cases are running that may be silent for no more than `outwaits`.
    pub cutoff: Option<Instant>,
    pub outwaits: Duration,
    /// Whether it is answer enough that a round has gone aside.
    pub ends_aside: bool,
    /// How long the worker may be silent in a phase, given the other rounds that it holds.
    pub allowance: &'a dyn Fn(&Phase, &Ahead) -> Duration,
    /// Gets the reports of how long a library took to compile or to start.
    pub timed: &'a dyn Fn(Phase),
}

pub struct Client {
    pub link: Box<dyn Link>,
    pub ahead: Ahead,
}

impl Client {
    pub fn new(link: Box<dyn Link>) -> Self {
        Self { link, ahead: Ahead::default() }
    }

    /// Waits for the answer to the last request, or to the round that was sent ahead with `ticket`.
    /// `expected` takes the answer apart. The watchdog starts again at each sign of progress.
    pub fn wait<T>(
        &mut self,
        ticket: Option<usize>,
        mut phase: Phase,
        watch: &Watch,
        expected: impl FnOnce(Reply) -> Option<T>,
    ) -> Result<Result<T, Loss>, Halt> {
        let (mut silent, mut allowed) = (Duration::ZERO, None);
        let mut kept = ticket.and_then(|ticket| self.ahead.take_answer(ticket));
        let (outcome, owner) = loop {
            let is_late = watch.cutoff.is_some_and(|cutoff| Instant::now() > cutoff);
            let may_hang = || {
                matches!(phase, Phase::Running { .. })
                    && allowed.unwrap_or_else(|| (watch.allowance)(&phase, &self.ahead))
                        <= watch.outwaits
            };
            let heard = match kept.take() {
                Some(reply) => Heard::Reply(reply),
                None if watch.stop.load(Ordering::Relaxed) => return Err(Halt::Stopped),
                None => self.link.listen(),
            };
            // Outcomes that have already come are still taken.
            let is_still_at_work = match &heard {
                Heard::Reply(Reply::Ahead(_, reply)) => matches!(**reply, Reply::Phase(_)),
                heard => matches!(heard, Heard::Silence),
            };
            if is_late && is_still_at_work && !may_hang() {
                return Err(Halt::Stopped);
            }
            let reply = match heard {
                Heard::Reply(reply) => reply,
                Heard::Death(outcome) => break (outcome, None),
                Heard::Silence => {
                    silent += TICK;
                    match *allowed.get_or_insert_with(|| (watch.allowance)(&phase, &self.ahead)) {
                        limit if silent >= limit => break watchdog::expiry(&phase, limit),
                        _ => continue,
                    }
                }
            };
            match reply {
                Reply::Ahead(own, reply) if ticket == Some(own) => kept = Some(*reply),
                Reply::Ahead(other, reply) => {
                    self.ahead.keep(other, *reply);
                    silent = Duration::ZERO;
                }
                Reply::Phase(time @ (Phase::Compiled(_) | Phase::Started(_))) => {
                    (watch.timed)(time)
                }
                Reply::Phase(_) if is_late => return Err(Halt::Stopped),
                Reply::Phase(next) => (phase, silent, allowed) = (next, Duration::ZERO, None),
                Reply::Aside if !watch.ends_aside => {
                    ticket.into_iter().for_each(|it| self.ahead.keep(it, Reply::Aside))
                }
                Reply::Rehearsing => self.ahead.has_adapters = true,
                Reply::Misdescribed(message) => return Err(Halt::Misdescribed(message)),
                Reply::Broken(mut outcome) => {
                    self.add_last_words(&mut outcome);
                    break (outcome, None);
                }
                answer => match expected(answer) {
                    Some(answer) => return Ok(Ok(answer)),
                    None => break (Outcome::failed(Verdict::Crash, "garbled reply", ""), None),
                },
            }
        };
        Ok(Err(Loss { outcome, phase, owner }))
    }

    /// Adds to a crash what was printed. A worker outlives its adapter, but does not see that.
    pub fn add_last_words(&mut self, outcome: &mut Outcome) {
        if let Outcome { verdict: Verdict::Crash, trouble: Some(trouble), .. } = outcome {
            let words = last_words(&self.link.printed());
            trouble.detail = format!("{}\n{words}", trouble.detail).trim_end().into();
        }
    }
}
