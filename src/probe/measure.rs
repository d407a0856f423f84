//! Makes trials on a device and judges them, inside a worker.

use std::time::{Duration, Instant};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::series::{self, LEAST_POINTS};
use super::{bounds, host, show_bytes};
use crate::backend::{BlockContent, Damage, Phase, ProbeDevice, open_probe_device};
use crate::model::device::{Device, DeviceKind};
use crate::model::element::Scalar;
use crate::model::outcome::{Answer, Limit, Outcome, Verdict};
use crate::model::trial::{Capacity, Cycle, Fill, Kind, Quantity, SOAK_BYTES, Series, Soak, Trial};

/// No pattern has this byte.
const POISON: u64 = 0x5a5a_5a5a_5a5a_5a5a;

/// The launches between waits. More would pile up in the queue, and look like a leak.
const ROUND: u64 = 100;

const MAX_POINTS: usize = 128;

/// A soak whose memory is still growing may take this many times its time.
const OVERTIME: u32 = 3;

const HEARTBEAT: Duration = Duration::from_millis(200);

/// A trial, and how to make it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub trial: Trial,
    /// For a fill, bytes to allocate so that later fills can use them too.
    pub room: u64,
    /// For a soak, when to stop short of its launches.
    pub time: Option<Duration>,
}

impl Order {
    pub fn of(trial: Trial) -> Self {
        Self { trial, room: 0, time: None }
    }
}

/// A worker reports its own work, whose slowness is no finding, as it does a build.
const PREPARING: Phase = Phase::Building { job: None };
/// It reports this before the calls under test.
const TESTING: Phase = Phase::Running { job: None };

type Progress<'a> = &'a dyn Fn(Phase);

/// An open device on which trials are made.
pub struct ProbeRunner {
    handle: Box<dyn ProbeDevice>,
    is_gpu: bool,
    /// The allocation that the last fill left.
    held: Option<(Kind, u64)>,
}

impl ProbeRunner {
    pub fn open(device: &Device) -> Result<Self, String> {
        let handle = open_probe_device(device).map_err(|failure| {
            format!("cannot probe {}: {}: {}", device.id, failure.label(), failure.detail())
        })?;
        Ok(Self { handle, is_gpu: device.kind == DeviceKind::Gpu, held: None })
    }

    pub fn free_bytes(&self) -> Option<u64> {
        if self.is_gpu { self.handle.free_bytes() } else { host::available() }
    }

    pub fn measure(&mut self, order: &Order, progress: Progress) -> (Outcome, Vec<Series>) {
        let mut series = Vec::new();
        let outcome = match order.trial {
            Trial::Fill(fill) => self.fill(fill, order.room, progress),
            Trial::Soak(soak) => self.soak(soak, order.time, &mut series, progress),
            Trial::Capacity(capacity) => self.capacity(capacity, &mut series, progress),
        };
        series.retain(|series| !series.points.is_empty());
        (outcome.unwrap_or_else(|outcome| outcome), series)
    }

    fn release(&mut self) {
        self.held = None;
        self.handle.truncate(0);
    }

    /// Other processes share the memory, so what was free at the start may be gone.
    fn fits(&self, bytes: u64) -> Result<(), Outcome> {
        match self.free_bytes() {
            Some(value) if value < bytes => {
                let limit = Limit { name: "the free memory".into(), value, kernel_wg: false };
                Err(Outcome::refused(bytes, limit))
            }
            _ => Ok(()),
        }
    }

    /// Running out of memory is the runtime's fault only if `bytes` are clearly free.
    fn excuse(&self, failure: Outcome, bytes: u64) -> Outcome {
        match self.free_bytes() {
            _ if failure.verdict != Verdict::ResourceError => failure,
            Some(free) if free >= bytes + bounds::headroom(bytes) => failure,
            Some(_) => Outcome { verdict: Verdict::Refused, hits: 0, ..failure },
            None => Outcome { verdict: Verdict::Inconclusive, hits: 0, ..failure },
        }
    }

    fn fill(&mut self, fill: Fill, room: u64, progress: Progress) -> Result<Outcome, Outcome> {
        let (bytes, content) =
            (fill.room(), BlockContent { background: POISON, slope: 0, fill: Some(fill) });
        let room = room.max(bytes);
        progress(PREPARING);
        if fill.tight || !self.held.is_some_and(|(kind, held)| kind == fill.memory && held >= bytes)
        {
            self.release();
            let room = if self.fits(room + bounds::headroom(room)).is_ok() { room } else { bytes };
            self.fits(room)?;
            self.handle.push(room, fill.memory).map_err(|failure| self.excuse(failure, room))?;
            self.held = Some((fill.memory, room));
        }
        self.handle
            .write_words(0, 0..bytes, &content)
            .map_err(|failure| self.excuse(failure, room))?;
        progress(TESTING);
        self.handle.fill(0, &fill)?;
        progress(PREPARING);
        let Some(damage) = self.handle.verify(0, bytes, &content)? else {
            return Ok(Outcome::of(Verdict::Pass));
        };
        // The probe's own kernels run on the runtime under test, so they must work without the call.
        let bare = BlockContent { fill: None, ..content };
        self.handle.write_words(0, 0..bytes, &bare)?;
        if self.handle.verify(0, bytes, &bare)?.is_some() {
            let doubt = "the probe's kernels gave wrong bytes with no fill at all";
            return Ok(Outcome::because(Verdict::Inconclusive, doubt));
        }
        let (wrong, at) = (show_bytes((8 * damage.words).min(bytes)), damage.first);
        Ok(if damage.filled {
            let left = if damage.actual == POISON as u8 { "was not written" } else { "is wrong" };
            let first = at - fill.offset;
            let detail = format!(
                "{} succeeded, but byte {first} of the fill {left}; words with wrong bytes make up \
                 {wrong} of {}",
                fill.call,
                show_bytes(fill.size)
            );
            damaged(Verdict::Mismatch, damage, detail)
        } else {
            let detail = format!(
                "{} of bytes {} to {} changed byte {at}; damaged words make up {wrong}",
                fill.call,
                fill.offset,
                fill.end() - 1
            );
            damaged(Verdict::Overrun, damage, detail)
        })
    }

    fn soak(
        &mut self,
        soak: Soak,
        time: Option<Duration>,
        series: &mut Vec<Series>,
        progress: Progress,
    ) -> Result<Outcome, Outcome> {
        progress(PREPARING);
        self.release();
        self.handle.push(SOAK_BYTES, soak.memory)?;
        self.handle.write_words(
            0,
            0..SOAK_BYTES,
            &BlockContent { background: 0, slope: 0, fill: None },
        )?;
        // PoCL compiles a kernel at its first launch.
        self.handle.bump(0, false)?;
        self.handle.drain()?;
        progress(TESTING);
        series.extend(
            [Quantity::HostMemory, Quantity::DeviceMemory]
                .map(|quantity| Series { quantity, points: Vec::with_capacity(MAX_POINTS + 1) }),
        );
        let free_at_first = self.handle.free_bytes();
        let round = (soak.size / (2 * LEAST_POINTS as u64)).clamp(1, ROUND);
        let (start, mut done, mut stride) = (Instant::now(), 0, round);
        let mut reported = start;
        while done < soak.size {
            for _ in 0..round.min(soak.size - done) {
                self.cycle(soak)?;
                done += 1;
            }
            self.handle.drain()?;
            if reported.elapsed() > HEARTBEAT {
                reported = Instant::now();
                progress(TESTING);
            }
            if !done.is_multiple_of(stride) {
                continue;
            }
            let free = self.handle.free_bytes().zip(free_at_first);
            let taken = free.map(|(now, first)| first.saturating_sub(now));
            for (series, value) in series.iter_mut().zip([host::resident(), taken]) {
                series.points.extend(value.map(|value| (done, value)));
            }
            if done / stride == MAX_POINTS as u64 {
                stride *= 2;
                series.iter_mut().for_each(|it| it.points.retain(|point| point.0 % stride == 0));
            }
            let undecided = || {
                series[0].points.len() < LEAST_POINTS
                    || series::leak(series).is_none() && series.iter().any(series::is_growing)
            };
            let spent = start.elapsed();
            if time.is_some_and(|time| spent > time * OVERTIME || spent > time && !undecided()) {
                break;
            }
        }
        let counted = self.handle.first_word(0)?.wrapping_sub(1);
        if soak.cycle != Cycle::Buffers && counted != done {
            let detail = format!("{done} launches, each adding 1, gave {counted}");
            let [expected, actual] = [done, counted].map(|count| answer(Scalar::U64, count));
            return Ok(Outcome { expected, actual, ..Outcome::because(Verdict::Mismatch, detail) });
        }
        Ok(judge_soak(series, done))
    }

    fn cycle(&mut self, soak: Soak) -> Result<(), Outcome> {
        match soak.cycle {
            Cycle::Chain => self.handle.bump(0, true),
            Cycle::Queues => {
                self.handle.renew_queue()?;
                self.handle.bump(0, false)?;
                self.handle.drain()
            }
            Cycle::Buffers => {
                self.handle
                    .push(SOAK_BYTES, soak.memory)
                    .map_err(|it| self.excuse(it, SOAK_BYTES))?;
                self.handle.bump(1, false)?;
                self.handle.drain()?;
                self.handle.truncate(1);
                Ok(())
            }
        }
    }

    fn capacity(
        &mut self,
        capacity: Capacity,
        series: &mut Vec<Series>,
        progress: Progress,
    ) -> Result<Outcome, Outcome> {
        self.release();
        let (mut points, mut best) = (Vec::<(u64, u64)>::new(), 0);
        let climbed = capacity.steps().into_iter().try_for_each(|used| {
            progress(PREPARING);
            self.extend(capacity, points.last().map_or(0, |point| point.0), used)?;
            // A slow pass is tried again, as another process may have had the device.
            let mut rate = 0;
            for pass in 0..5 {
                progress(PREPARING);
                rate = self.bandwidth(capacity, used)?.max(rate);
                if 3 * rate > 2 * best && (pass > 0 || !self.is_gpu) {
                    break;
                }
            }
            best = best.max(rate);
            points.push((used, rate));
            Ok(())
        });
        let outcome = judge_capacity(capacity, &points, self.handle.cache_bytes(), climbed.err());
        series.push(Series { quantity: Quantity::Bandwidth, points });
        Ok(outcome)
    }

    /// Touches the bytes from `from` to `to`, allocating each part when they reach it.
    fn extend(&mut self, capacity: Capacity, from: u64, to: u64) -> Result<(), Outcome> {
        let part = capacity.size / capacity.parts;
        for block in from / part..to.div_ceil(part) {
            let start = block * part;
            let range = from.saturating_sub(start)..(to - start).min(part);
            if range.start == 0 {
                self.fits(part)?;
                self.handle.push(part, capacity.memory).map_err(|it| self.excuse(it, part))?;
            } else if !self.is_gpu {
                // A host takes pages only as they are touched.
                self.fits(range.end - range.start)?;
            }
            let written = self.handle.write_words(block as usize, range, &unique_words(block));
            written.map_err(|failure| self.excuse(failure, part))?;
        }
        Ok(())
    }

    /// Reads and checks the first `used` bytes, and returns the bytes a second.
    fn bandwidth(&mut self, capacity: Capacity, used: u64) -> Result<u64, Outcome> {
        let (part, start) = (capacity.size / capacity.parts, Instant::now());
        for block in 0..used.div_ceil(part) {
            let bytes = (used - block * part).min(part);
            let seen = self.handle.verify(block as usize, bytes, &unique_words(block));
            if let Some(damage) = seen.map_err(|failure| self.excuse(failure, part))? {
                let detail = format!("byte {} of allocation {block} lost its value", damage.first);
                return Err(damaged(Verdict::Mismatch, damage, detail));
            }
        }
        Ok((used as f64 / start.elapsed().as_secs_f64().max(1e-6)) as u64)
    }
}

/// No two words are alike, so that pages can be neither shared nor compressed unnoticed.
fn unique_words(block: u64) -> BlockContent {
    BlockContent { background: POISON + block, slope: 0x9e37_79b9_7f4a_7c15, fill: None }
}

fn answer(scalar: Scalar, bits: u64) -> Option<Answer> {
    Some(Answer { scalar, lanes: [bits].into_iter().collect() })
}

fn damaged(verdict: Verdict, damage: Damage, detail: String) -> Outcome {
    let [expected, actual] =
        [damage.expected, damage.actual].map(|it| answer(Scalar::U8, it.into()));
    Outcome { expected, actual, ..Outcome::because(verdict, detail) }
}

fn judge_soak(series: &[Series], launches: u64) -> Outcome {
    let rates = series.iter().filter_map(|it| {
        Some(format!("{} {:+.1}", it.quantity, series::growth(&it.points)?.per_launch))
    });
    let rates = rates.collect_vec().join(", ");
    let detail = format!("bytes a launch after warm-up, in {launches} launches: {rates}");
    match series::leak(series) {
        Some((quantity, _)) => Outcome::failed(Verdict::Leak, quantity.to_string(), detail),
        None if rates.is_empty() => {
            Outcome::because(Verdict::Inconclusive, format!("{launches} launches are too few"))
        }
        None => Outcome::because(Verdict::Pass, detail),
    }
}

fn judge_capacity(
    capacity: Capacity,
    points: &[(u64, u64)],
    cache: u64,
    failure: Option<Outcome>,
) -> Outcome {
    let (used, rate) = points.last().copied().unwrap_or_default();
    let reached = format!("used {} of {}", show_bytes(used), show_bytes(capacity.size));
    match (failure, series::cliff(points, cache)) {
        (Some(failure), _) if failure.verdict.is_finding() => stopped(failure, &reached),
        (_, Some(cliff)) => {
            let [from, to, after, at] =
                [cliff.from, cliff.to, cliff.after, cliff.at].map(show_bytes);
            let fall = format!("reading fell from {from}/s to {to}/s between {after} and {at}");
            Outcome::because(Verdict::Slowdown, format!("{reached}; {fall}"))
        }
        (Some(failure), None) => stopped(failure, &reached),
        (None, None) => {
            let detail = format!("{reached}, and read it all at {}/s", show_bytes(rate));
            Outcome::because(Verdict::Pass, detail)
        }
    }
}

fn stopped(mut failure: Outcome, reached: &str) -> Outcome {
    let trouble = failure.trouble.get_or_insert_default();
    trouble.detail = format!("{reached}; then: {}", trouble.detail);
    failure
}
