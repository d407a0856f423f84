//! The rounds that a worker got before they were asked for, and what it has said of them.

use std::collections::VecDeque;
use std::sync::Arc;

use super::process::WorkerKind;
use super::protocol::{Reply, Request};
use crate::backend::Phase;
use crate::generate::Round;
use crate::model::api::Api;
use crate::model::case::Case;
use crate::model::device::{Device, DeviceKind};
use crate::model::outcome::Outcome;
use crate::spec::Target;

/// The rounds that are sent ahead share the memory of one case, so each may take one part in this many.
const SHARES: u64 = 6;

/// How many rounds a worker of this device works on side by side.
pub fn streams(device: &Device, targets: &[Arc<Target>]) -> usize {
    let cores = rayon::current_num_threads() as u64;
    // A CPU runtime gives each launch all the cores.
    let is_runtime = device.kind == DeviceKind::Cpu && device.api.dialect().has_devices;
    let cores = if is_runtime { 1 } else { cores };
    // Python is the limit long before a GPU is.
    let is_python = matches!(targets, [target] if target.is_python());
    let factor = if is_python && device.api == Api::Cuda { 2 } else { 1 };
    let wanted = factor * device.api.dialect().streams;
    // Each stream keeps an arena of its own.
    wanted.min(cores).min(device.global_memory >> 32).max(1) as usize
}

/// Whether a round may be sent ahead. Together they take at most a quarter of a GPU's memory.
pub fn suits(round: &Round, target: &Target, device: &Device, memory_cap: u64) -> bool {
    // On a CPU, long inputs gain nothing by it, and two workers might hold one each.
    let longest = if device.kind == DeviceKind::Gpu {
        memory_cap.min(device.global_memory / 4) / SHARES
    } else {
        128 << 20
    };
    let kind = |case: &Case| WorkerKind::of(case, device, None);
    let fits = |case: &Case| kind(case) == kind(&round.cases[0]) && case.input_bytes() <= longest;
    device.kind != DeviceKind::Simulator
        && !is_shared_out(target, device)
        && (!target.is_unbatched() || target.is_named())
        && round.cases.iter().all(fits)
}

/// Whether a target's rounds are split among several workers, since one cannot use all cores for its builds.
pub fn is_shared_out(target: &Target, device: &Device) -> bool {
    target.generates() && (device.api.dialect().locks_builds || device.kind == DeviceKind::Cpu)
}

/// Whether a round has just these cases.
pub fn is_same(round: &Round, target: usize, batch: &[&Case]) -> bool {
    let equal = |(a, &b): (&Case, &&Case)| std::ptr::eq(a, b) || a == b;
    let Round { target: own, cases, .. } = round;
    *own == target && cases.len() == batch.len() && cases.iter().zip(batch).all(equal)
}

struct Sent {
    ticket: usize,
    round: Arc<Round>,
    phase: Phase,
    is_aside: bool,
    answer: Option<Reply>,
}

#[derive(Default)]
pub struct Ahead {
    sent: VecDeque<Sent>,
    tickets: usize,
    /// Whether the worker has started several adapters for a function.
    pub has_adapters: bool,
}

impl Ahead {
    pub fn holds(&self, round: &Arc<Round>) -> bool {
        self.sent.iter().any(|sent| Arc::ptr_eq(&sent.round, round))
    }

    /// Remembers a round, and gives the request to send.
    pub fn add<'a>(&mut self, round: &'a Arc<Round>) -> Request<&'a Case> {
        let (ticket, phase) = (self.tickets, Phase::Running { job: None });
        self.tickets += 1;
        let sent = Sent { ticket, round: round.clone(), phase, is_aside: false, answer: None };
        self.sent.push_back(sent);
        Request::Ahead { ticket, target: round.target, cases: round.cases.iter().collect() }
    }

    /// The ticket of the round that has just these cases.
    pub fn find(&self, target: usize, batch: &[&Case]) -> Option<usize> {
        self.sent.iter().find(|sent| is_same(&sent.round, target, batch)).map(|sent| sent.ticket)
    }

    /// The rounds up to and with this ticket, or all.
    pub fn until(&self, last: Option<usize>) -> Vec<(usize, Arc<Round>)> {
        let due = self.sent.iter().filter(|sent| last.is_none_or(|last| sent.ticket <= last));
        due.map(|sent| (sent.ticket, sent.round.clone())).collect()
    }

    pub fn forget_through(&mut self, ticket: usize) {
        self.sent.retain(|sent| sent.ticket > ticket);
    }

    pub fn targets(&self) -> impl Iterator<Item = usize> {
        self.sent.iter().map(|sent| sent.round.target)
    }

    /// The unanswered rounds other than this one.
    pub fn beside(&self, ticket: Option<usize>) -> impl Iterator<Item = &Round> {
        let busy = move |sent: &&Sent| Some(sent.ticket) != ticket && sent.answer.is_none();
        self.sent.iter().filter(busy).map(|sent| &*sent.round)
    }

    /// Forgets the round that has these cases, and says whether it was the last.
    pub fn clear(&mut self, target: usize, batch: &[&Case]) -> bool {
        self.find(target, batch).into_iter().for_each(|ticket| self.forget_through(ticket));
        self.sent.is_empty()
    }

    fn get(&mut self, ticket: usize) -> Option<&mut Sent> {
        self.sent.iter_mut().find(|sent| sent.ticket == ticket)
    }

    /// Keeps a reply until its round is waited for.
    pub fn keep(&mut self, ticket: usize, reply: Reply) {
        match (self.get(ticket), reply) {
            (Some(sent), Reply::Phase(phase)) => sent.phase = phase,
            (Some(sent), Reply::Aside) => sent.is_aside = true,
            (Some(sent), answer) => sent.answer = Some(answer),
            (None, _) => {}
        }
    }

    pub fn is_aside(&mut self, ticket: usize) -> bool {
        self.get(ticket).is_some_and(|sent| sent.is_aside)
    }

    /// The rounds that have their outcomes.
    pub fn into_finished(self) -> impl Iterator<Item = (Arc<Round>, Vec<Outcome>)> {
        self.sent.into_iter().filter_map(|sent| match sent.answer {
            Some(Reply::Outcomes(all)) if all.len() == sent.round.cases.len() => {
                Some((sent.round, all))
            }
            _ => None,
        })
    }

    pub fn phase(&mut self, ticket: usize) -> Phase {
        self.get(ticket).map_or(Phase::Running { job: None }, |sent| sent.phase.clone())
    }

    pub fn take_answer(&mut self, ticket: usize) -> Option<Reply> {
        self.get(ticket)?.answer.take()
    }
}
