//! Makes probes' trials in a worker, under a watchdog.

use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use super::process::{Halt, Heard, Process};
use super::protocol::{Reply, Request};
use crate::model::device::{Device, DeviceKind};
use crate::model::outcome::{Outcome, Verdict};
use crate::model::trial::{Probe, Tried};
use crate::probe::{Meter, News, Order, Stage, crowding};

/// Opens the device at the first request, and answers it. With no order, it only opens the device.
pub(super) fn answer(
    meter: &mut Option<Meter>,
    device: &Device,
    order: Option<Order>,
    reply: &dyn Fn(Reply),
) -> News {
    let meter = match meter {
        Some(meter) => meter,
        None => match Meter::open(device) {
            Ok(opened) => meter.insert(opened),
            Err(failure) => return News::Opened(Err(failure)),
        },
    };
    let Some(order) = order else { return News::Opened(Ok(meter.free_bytes())) };
    let tell = &mut |stage| reply(Reply::Probe(News::Stage(stage)));
    let (outcome, series) = meter.measure(&order, tell);
    News::Measured(outcome, series)
}

pub struct Prober<'a> {
    device: &'a Device,
    /// What the user allows a call under test.
    timeout: Option<Duration>,
    stop: &'a AtomicBool,
    process: Option<Process>,
}

impl<'a> Prober<'a> {
    pub fn new(device: &'a Device, timeout: Option<Duration>, stop: &'a AtomicBool) -> Self {
        Self { device, timeout, stop, process: None }
    }

    /// Ends the worker, which gives its memory back. The next trial meets a fresh one.
    pub fn renew(&mut self) {
        self.process = None;
    }

    /// The free memory that a worker sees with the device open, if anything reports it.
    pub fn free_bytes(&mut self) -> Result<Option<u64>, Halt> {
        match self.exchange(None)? {
            News::Opened(Ok(free)) => Ok(free),
            News::Opened(Err(failure)) | News::Measured(failure, _) => Err(self.unusable(&failure)),
            News::Stage(_) => unreachable!("an exchange ends in an answer"),
        }
    }

    pub fn attempt(&mut self, order: Order) -> Result<Tried, Halt> {
        let (outcome, series) = match self.exchange(Some(order))? {
            News::Measured(outcome, series) => (outcome, series),
            News::Opened(Err(failure)) => return Err(self.unusable(&failure)),
            _ => (Outcome::failed(Verdict::Crash, "garbled reply", ""), Vec::new()),
        };
        // Memory that one trial freed would hide the next one's growth, and an error may be sticky.
        let sound = matches!(outcome.verdict, Verdict::Pass | Verdict::Mismatch | Verdict::Refused);
        if !sound || order.trial.probe() != Probe::Fill {
            self.renew();
        }
        Ok(Tried { device: self.device.id.clone(), trial: order.trial, outcome, series })
    }

    /// Makes a trial in a fresh worker. `None` means that the run was stopped or the device is lost.
    pub fn attempt_afresh(&mut self, order: Order) -> Option<Tried> {
        self.renew();
        self.attempt(order).ok()
    }

    fn unusable(&self, failure: &Outcome) -> Halt {
        let (id, detail) = (&self.device.id, failure.detail());
        Halt::Unusable(format!("cannot probe {id}: {}: {detail}", failure.label()))
    }

    fn exchange(&mut self, order: Option<Order>) -> Result<News, Halt> {
        let spawn = || Process::spawn(self.device.address.icd.as_deref(), true, None);
        let mut process = self.process.take().map_or_else(spawn, Ok)?;
        process.send(&<Request>::Probe(self.device.clone().into(), order));
        let (mut stage, mut since) = (Stage::Preparing(0), Instant::now());
        let death = loop {
            match process.poll(self.stop, None)? {
                Heard::Reply(Reply::Probe(News::Stage(next))) => {
                    (stage, since) = (next, Instant::now());
                }
                Heard::Reply(Reply::Probe(news)) => {
                    self.process = Some(process);
                    return Ok(news);
                }
                Heard::Reply(_) => break Outcome::failed(Verdict::Crash, "garbled reply", ""),
                Heard::Death(death) => break blame(death, stage),
                Heard::Silence if since.elapsed() < self.allowance(stage) => {}
                Heard::Silence => {
                    let testing = matches!(stage, Stage::Testing(_));
                    let verdict = if testing { Verdict::Hang } else { Verdict::Inconclusive };
                    let detail = format!("no result after {:.1?}", self.allowance(stage));
                    break blame(Outcome::because(verdict, detail), stage);
                }
            }
        };
        Ok(News::Measured(death, Vec::new()))
    }

    /// The paces are far below a device's: some CPU runtimes fill byte by byte.
    fn allowance(&self, stage: Stage) -> Duration {
        let is_gpu = self.device.kind == DeviceKind::Gpu;
        let (pace, slower) = if is_gpu { (1 << 30, 1.0) } else { (25 << 20, crowding()) };
        let own = |base: u64, bytes: u64| Duration::from_secs(base + bytes / pace).mul_f64(slower);
        match stage {
            Stage::Testing(bytes) => self.timeout.unwrap_or(own(15, bytes)),
            Stage::Preparing(bytes) => own(120, bytes),
        }
    }
}

fn blame(mut death: Outcome, stage: Stage) -> Outcome {
    if death.error() == "SIGKILL" {
        let detail = "the worker was killed, as it is when the host runs out of memory";
        return Outcome::because(Verdict::Inconclusive, detail);
    }
    let when = match stage {
        Stage::Preparing(_) => "while allocating, writing or reading memory",
        Stage::Testing(_) => "during the call under test",
    };
    let trouble = death.trouble.get_or_insert_default();
    trouble.detail = format!("It happened {when}.\n{}", trouble.detail).trim_end().into();
    death
}
