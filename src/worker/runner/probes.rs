//! Has a worker make a probe's trials.

use std::time::Duration;

use super::{Runner, WorkerKind};
use crate::backend::Phase;
use crate::model::device::DeviceKind;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::trial::{Probe, Tried};
use crate::probe::{Order, crowding};
use crate::worker::client::{Halt, Loss};
use crate::worker::protocol::{Reply, Request};

const PROBES: WorkerKind =
    WorkerKind { specialise: true, subgroup: None, tool: None, probes: true };

impl Runner {
    /// The free memory that a worker sees with the device open, if anything reports it.
    pub fn free_bytes(&mut self) -> Result<Option<u64>, Halt> {
        let free = |reply| if let Reply::FreeBytes(free) = reply { Some(free) } else { None };
        let answer = self.ask(PROBES, &Request::FreeBytes, &|_| super::OPEN_TIMEOUT, free)?;
        answer.map_err(|Loss { outcome, .. }| {
            let (id, detail) = (&self.device.id, outcome.detail());
            Halt::Unusable(format!("cannot probe {id}: {}: {detail}", outcome.label()))
        })
    }

    pub fn probe(&mut self, order: Order) -> Result<Tried, Halt> {
        let (trial, timeout) = (order.trial, self.watchdog.fixed);
        // These bytes a second are far below a device's: some CPU runtimes fill byte by byte.
        let is_gpu = self.device.kind == DeviceKind::Gpu;
        let time = |seconds: u64, bytes: u64| match is_gpu {
            true => Duration::from_secs(seconds + bytes / (1 << 30)),
            false => Duration::from_secs(seconds + bytes / (25 << 20)).mul_f64(crowding()),
        };
        let allowance = |phase: &Phase| match phase {
            Phase::Building { .. } => time(120, order.room.max(trial.bytes().0)),
            _ => timeout.unwrap_or_else(|| time(15, trial.fill().map_or(0, |fill| fill.size))),
        };
        let measured = |reply| if let Reply::Measured(a, b) = reply { Some((a, b)) } else { None };
        let answer = self.ask(PROBES, &Request::Probe(order), &allowance, measured)?;
        let (outcome, series) = answer.unwrap_or_else(|loss| (outcome_of(loss), Vec::new()));
        // Memory that one trial freed would hide the next one's growth, and an error may be sticky.
        let sound = matches!(outcome.verdict, Verdict::Pass | Verdict::Mismatch | Verdict::Refused);
        if !sound || trial.probe() != Probe::Fill {
            self.renew();
        }
        Ok(Tried { device: self.device.id.clone(), trial, outcome, series })
    }
}

fn outcome_of(Loss { mut outcome, phase, .. }: Loss) -> Outcome {
    let when = match phase {
        _ if super::cases::was_killed(&outcome) => {
            let detail = "the worker was killed, as it is when the host runs out of memory";
            return Outcome::because(Verdict::Inconclusive, detail);
        }
        Phase::Building { .. } if outcome.verdict == Verdict::Inconclusive => {
            let detail = "allocating, writing or reading memory took too long";
            return Outcome::because(Verdict::Inconclusive, detail);
        }
        Phase::Building { .. } => "while allocating, writing or reading memory",
        _ => "during the call under test",
    };
    let trouble = outcome.trouble.get_or_insert_default();
    trouble.detail = format!("It happened {when}.\n{}", trouble.detail).trim_end().into();
    outcome
}
