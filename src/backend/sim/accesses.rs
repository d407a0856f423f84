//! Loads, stores and atomics, each of which the checks get to see.

use super::arithmetic::Arithmetic;
use super::checks::order::{Observer, Signal, Stamp};
use super::checks::races::Watched;
use super::checks::undefined::Reader;
use super::checks::{THREADS, bounds};
use super::machine::{BlockMemory, Machine};
use super::memory::{self, Location, Region};
use super::program::{Access, Lanes, Register, Source, Strength, each};
use super::warp::Warp;
use crate::model::outcome::Outcome;

/// One lane's access to one value.
#[derive(Clone, Copy)]
struct Request {
    step: u32,
    lane: usize,
    address: u64,
    bytes: usize,
    is_strong: bool,
    /// The value to write, unless it reads.
    value: Option<u64>,
}

impl Machine<'_> {
    /// Gives the value that the cell held.
    #[inline]
    fn transfer(
        &mut self,
        block: &mut BlockMemory,
        warp: &mut Warp,
        request: Request,
    ) -> Result<u64, Outcome> {
        let Request { step, lane, address, bytes, is_strong, value } = request;
        let (program, thread, (location, at)) =
            (self.program, warp.thread(lane), Location::of(address));
        let by = Reader { program, step, thread };
        let (name, memory, shadow) = match location {
            Location::Local => {
                let own = program.local_bytes as usize;
                (
                    "the thread's own memory",
                    &mut block.local[(thread % THREADS) as usize * own..][..own],
                    None,
                )
            }
            Location::Parameters => ("the parameters", &mut self.parameters[..], None),
            _ => {
                let region = match location {
                    Location::Buffer(number) => self.buffers.get_mut(number),
                    Location::Variable(number) => self.variables.get_mut(number),
                    Location::Shared(number) => block.shared.get_mut(number),
                    _ => None,
                };
                region.map_or(("", &mut [][..], None), |Region { name, bytes, shadow }| {
                    (name, bytes, shadow.as_mut())
                })
            }
        };
        let is_shared = matches!(location, Location::Shared(_));
        let Some(range) = bounds::within(at, bytes, memory.len()) else {
            let place =
                || bounds::place((!name.is_empty()).then_some((name, memory.len())), at, bytes);
            return match value {
                _ if !self.is_checked && matches!(location, Location::Buffer(_)) => Ok(0),
                // A GPU lets a block read past one shared array, and compilers count on that.
                None if is_shared && !name.is_empty() => Ok(by.outside(self.doubts, place)),
                _ => Err(bounds::outside(
                    by,
                    if value.is_some() { "writes" } else { "reads" },
                    place(),
                )),
            };
        };
        let (at, cell) = (range.start, &mut memory[range]);
        let held = memory::read(cell);
        if value.is_some_and(|new| (new ^ held) << (64 - 8 * bytes) != 0)
            && location != Location::Local
        {
            warp.idle_turns = 0;
        }
        let Some(shadow) = shadow else {
            match value {
                Some(value) => memory::write(cell, value),
                None if location == Location::Local => by.local(self.doubts, held, bytes),
                None => {}
            }
            return Ok(held);
        };
        let stamp = Stamp { thread, time: self.clock.now, step };
        let observer =
            Observer { stamp, clock: self.clock, block: &block.order, warp: &warp.order };
        let access = &mut Watched {
            observer,
            program,
            doubts: self.doubts,
            name,
            address,
            at,
            is_strong,
            is_shared,
        };
        if let Some(value) = value {
            if shadow.write(access, cell, value) && !is_shared {
                self.counter.progress();
            }
            return Ok(held);
        }
        Ok(match shadow.read(access, cell) {
            (read, unwritten @ 1..) if is_shared => {
                let other = by.unwritten(self.doubts, name, at);
                // A write that came too late in the first run is taken in place of it.
                if read == held { read & !unwritten | other & unwritten } else { read }
            }
            (read, _) => read,
        })
    }

    /// The first value's request, for an access to `count` values.
    #[inline]
    fn request(
        &self,
        warp: &Warp,
        access: &Access,
        (step, lane): (u32, usize),
        count: usize,
    ) -> Result<Request, Outcome> {
        let address = warp.row(self.program, access.base)[lane].wrapping_add_signed(access.offset);
        let address = if access.is_short { address & 0xffff_ffff } else { address };
        let (by, bytes) = (
            Reader { program: self.program, step, thread: warp.thread(lane) },
            access.element.bytes(),
        );
        bounds::check_alignment(by, "accesses", address, bytes * count as u64)?;
        Ok(Request {
            step,
            lane,
            address,
            bytes: bytes as usize,
            is_strong: access.strength == Strength::Strong,
            value: None,
        })
    }

    /// Cells within 16 bytes share a signal, since one thread may write a word that another reads a part of.
    fn signal(warp: &Warp, address: u64) -> Signal {
        (address & !15, if address >> 32 == 0 { warp.first / THREADS } else { 0 })
    }

    pub(super) fn load(
        &mut self,
        block: &mut BlockMemory,
        warp: &mut Warp,
        (step, lanes): (u32, Lanes),
        to: &[Register],
        access: &Access,
    ) -> Result<(), Outcome> {
        warp.has_polled |= access.strength != Strength::Plain;
        for lane in each(lanes) {
            let mut request = self.request(warp, access, (step, lane), to.len())?;
            if request.is_strong {
                self.clock.acquire(Self::signal(warp, request.address), &mut warp.order);
            }
            for &register in to {
                let value = self.transfer(block, warp, request)?;
                warp.registers[register as usize][lane] =
                    if access.element.is_signed { access.element.widen(value) } else { value };
                request.address += request.bytes as u64;
            }
        }
        Ok(())
    }

    pub(super) fn store(
        &mut self,
        block: &mut BlockMemory,
        warp: &mut Warp,
        (step, lanes): (u32, Lanes),
        from: &[Source],
        access: &Access,
    ) -> Result<(), Outcome> {
        for lane in each(lanes) {
            let first = self.request(warp, access, (step, lane), from.len())?;
            for (&source, address) in from.iter().zip((first.address..).step_by(first.bytes)) {
                let value = Some(warp.row(self.program, source)[lane]);
                self.transfer(block, warp, Request { address, value, ..first })?;
            }
            if first.is_strong && self.program.has_signals {
                self.clock.release(
                    Self::signal(warp, first.address),
                    warp.thread(lane),
                    &block.order,
                    &warp.order,
                );
            }
        }
        Ok(())
    }

    pub(super) fn atomic(
        &mut self,
        block: &mut BlockMemory,
        warp: &mut Warp,
        (step, lanes): (u32, Lanes),
        (to, from, arithmetic): (Option<Register>, [Source; 2], &Arithmetic),
        access: &Access,
    ) -> Result<(), Outcome> {
        warp.has_polled |= to.is_some();
        for lane in each(lanes) {
            let request = self.request(warp, access, (step, lane), 1)?;
            let (signal, old) =
                (Self::signal(warp, request.address), self.transfer(block, warp, request)?);
            let [a, b] = from.map(|source| warp.row(self.program, source)[lane]);
            if let Some(register) = to {
                warp.registers[register as usize][lane] = old;
                self.clock.acquire(signal, &mut warp.order);
            }
            self.transfer(
                block,
                warp,
                Request { value: Some(arithmetic.one([old, a, b, 0])), ..request },
            )?;
            if self.program.has_signals {
                self.clock.release(signal, warp.thread(lane), &block.order, &warp.order);
            }
        }
        Ok(())
    }
}
