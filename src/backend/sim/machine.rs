//! The interpreter, which runs a warp's lanes together for as long as they are at the same step.

use super::checks::loops::Counter;
use super::checks::order::{BlockOrder, Clock};
use super::checks::{Doubts, thread_name};
use super::memory::Region;
use super::program::{Action, Lanes, Program, Row, each};
use super::reach::Reach;
use super::trace::Notes;
use super::warp::Warp;
use crate::model::outcome::{Outcome, Verdict};

/// Lanes that have polled this many times in a row and changed nothing let others run.
const IDLE_TURNS: u32 = 4;

/// What one launch works on.
pub struct Machine<'a> {
    pub program: &'a Program,
    pub reach: &'a Reach,
    pub notes: Option<&'a mut Notes>,
    pub parameters: Vec<u8>,
    pub buffers: &'a mut [Region],
    pub variables: &'a mut [Region],
    /// Whether a stray access to a buffer is a fault. A draft's guesses make many.
    pub is_checked: bool,
    pub clock: &'a mut Clock,
    pub doubts: &'a mut Doubts,
    pub counter: Counter<'a>,
}

/// What the warps of a block share.
#[derive(Default)]
pub struct BlockMemory {
    pub shared: Vec<Region>,
    pub local: Vec<u8>,
    pub order: BlockOrder,
    /// How many warps have arrived at each barrier without waiting there.
    pub arrivals: [u64; 16],
}

impl Machine<'_> {
    /// Runs some lanes from a step on, until they part, wait or reach the step `until`, where others are.
    /// Says whether they spin.
    fn run_together(
        &mut self,
        block: &mut BlockMemory,
        warp: &mut Warp,
        mut together: Lanes,
        mut at: u32,
        until: u32,
    ) -> Result<bool, Outcome> {
        let (program, mut results) = (self.program, Row::default());
        while together != 0 && at < until {
            let step = &program.steps[at as usize];
            self.counter.steps += 1;
            self.reach.mark(step.line);
            let lanes = match step.guard {
                Some((predicate, true)) => warp.holding(program, predicate, together),
                Some((predicate, false)) => together & !warp.holding(program, predicate, together),
                None => together,
            };
            if let Some(notes) = self.notes.as_mut().filter(|_| step.guard.is_some()) {
                notes.branch((self.doubts.launch, at), [lanes != 0, lanes != together]);
            }
            match &step.action {
                _ if lanes == 0 => {}
                Action::Compute { to, from, arithmetic } => {
                    let operand = |place: usize| warp.row(program, from[place]);
                    arithmetic.all(
                        lanes,
                        [operand(0), operand(1), operand(2), operand(3)],
                        &mut results,
                    );
                    if let Some(notes) = &mut self.notes
                        && let Some(bits) = arithmetic.compared_bits()
                    {
                        for lane in each(lanes) {
                            let operands = [operand(0)[lane], operand(1)[lane]];
                            notes.comparison(
                                (self.doubts.launch, at),
                                bits,
                                operands,
                                results[lane] & 1 == 1,
                            );
                        }
                    }
                    let row = &mut warp.registers[*to as usize];
                    if lanes == warp.live && lanes.count_ones() > 4 {
                        *row = results
                    } else {
                        each(lanes).for_each(|lane| row[lane] = results[lane])
                    }
                }
                Action::Load { to, access } => self.load(block, warp, (at, lanes), to, access)?,
                Action::Store { from, access } => {
                    self.store(block, warp, (at, lanes), from, access)?
                }
                Action::Atomic { to, from, access, arithmetic, observes } => self.atomic(
                    block,
                    warp,
                    (at, lanes),
                    (observes.then_some(*to), *from, arithmetic),
                    access,
                )?,
                &Action::Fence { is_wide } => {
                    self.clock.fence(&mut block.order, &mut warp.order, is_wide)
                }
                &Action::Jump(to) => {
                    let thread = warp.thread(lanes.trailing_zeros() as usize);
                    let mut spins = false;
                    if to <= at {
                        self.counter.check(|| {
                            format!("{} loops at {}", thread_name(thread), program.line_of(at))
                        })?;
                        warp.idle_turns += u32::from(std::mem::take(&mut warp.has_polled));
                        spins = warp.idle_turns >= IDLE_TURNS;
                    }
                    if lanes == together && !spins {
                        at = to;
                        continue;
                    }
                    warp.move_to(lanes, to);
                    warp.move_to(together & !lanes, at + 1);
                    return Ok(spins);
                }
                Action::Barrier(barrier) if !barrier.waits => {
                    let first = warp.live.trailing_zeros() as usize;
                    block.arrivals[warp.row(program, barrier.id)[first] as usize % 16] +=
                        u64::from(lanes >> first & 1);
                }
                Action::Barrier(_) | Action::Collective { .. } | Action::Exit => {
                    match step.action {
                        Action::Barrier(_) => warp.barred |= lanes,
                        Action::Collective { .. } => warp.meeting |= lanes,
                        _ => {
                            warp.live &= !lanes;
                            self.counter.progress();
                            self.counter.check(String::new)?;
                        }
                    }
                    warp.move_to(lanes, at);
                    together &= !lanes;
                }
                Action::Trap(error) => {
                    let thread = thread_name(warp.thread(lanes.trailing_zeros() as usize));
                    return Err(Outcome::failed(
                        Verdict::ApiError,
                        *error,
                        format!("{thread} stops the launch at {}", program.line_of(at)),
                    ));
                }
                Action::Unknown(what) => {
                    let detail = format!(
                        "the simulator does not know {what}, which comes from {}",
                        program.line_of(at)
                    );
                    return Err(Outcome::because(Verdict::Unsupported, detail));
                }
            }
            at += 1;
        }
        warp.move_to(together, at);
        Ok(false)
    }

    /// Runs a warp until each of its lanes has ended, waits or spins. Says whether any spins.
    ///
    /// The lanes at the lowest step go first, so those that have parted meet again where their paths do.
    pub(super) fn run_warp(
        &mut self,
        block: &mut BlockMemory,
        warp: &mut Warp,
    ) -> Result<bool, Outcome> {
        let mut resting: Lanes = 0;
        loop {
            let ready = warp.live & !(warp.meeting | warp.barred | resting);
            let Some(first) = each(ready).next() else {
                if warp.meeting != 0 && self.settle_meetings(warp)? {
                    continue;
                }
                return Ok(resting != 0);
            };
            let lowest = |lanes| each(lanes).map(|lane| warp.steps[lane]).min().unwrap_or(u32::MAX);
            let at = if warp.at(warp.steps[first], ready) == ready {
                warp.steps[first]
            } else {
                lowest(ready)
            };
            let together = warp.at(at, ready);
            let until = lowest(ready & !together);
            if self.run_together(block, warp, together, at, until)? {
                resting |= together & warp.live & !(warp.meeting | warp.barred);
                warp.idle_turns = 0;
            }
        }
    }
}
