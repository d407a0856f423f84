//! Runs the blocks of a launch and the warps of a block, in seeded orders, and keeps their barriers.

use std::collections::VecDeque;

use itertools::Itertools;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::checks::{THREADS, barriers, undefined};
use super::machine::{BlockMemory, Machine};
use super::memory::Region;
use super::program::{Action, Barrier, LANES, Lanes, Program, Special, Tally, each};
use super::warp::Warp;
use crate::model::outcome::{Outcome, Verdict};

/// The multiprocessors that the simulator claims to have, and the threads and blocks that each holds.
pub const COMPUTE_UNITS: u64 = 8;
const RESIDENT: [u64; 2] = [2048, 32];

/// Blocks start in a seeded order, but only among this many neighbours: a kernel may wait for an
/// earlier block, as it can on a GPU.
const NEIGHBOURS: usize = 8;

#[derive(Clone, Copy)]
pub struct Grid {
    pub blocks: [u64; 3],
    pub threads: [u64; 3],
    pub dynamic_shared: u64,
    pub seed: u64,
}

impl Grid {
    fn special(&self, special: Special, block: u64, thread: u64) -> u64 {
        let along = |number: u64, sides: [u64; 3], axis: usize| match axis {
            0 if number < sides[0] => number,
            _ => number / sides[..axis].iter().product::<u64>() % sides[axis],
        };
        let lane = thread % LANES as u64;
        match special {
            Special::Thread(axis) => along(thread, self.threads, axis),
            Special::Threads(axis) => self.threads[axis],
            Special::Block(axis) => along(block, self.blocks, axis),
            Special::Blocks(axis) => self.blocks[axis],
            Special::Lane => lane,
            Special::Warp => thread / LANES as u64,
            Special::LaneMask(wanted) => {
                let parts = [(1 << lane) - 1, 1 << lane, u64::MAX << lane << 1];
                parts.iter().zip(wanted).filter(|it| it.1).map(|it| it.0).sum()
            }
            Special::DynamicShared => self.dynamic_shared,
        }
    }
}

#[derive(Default)]
struct Block {
    memory: BlockMemory,
    warps: Vec<Warp>,
}

/// The barrier at which all of a warp's lanes wait, if they do: its first lane's, and its number.
fn barrier_of<'a>(program: &'a Program, warp: &Warp) -> Option<(&'a Barrier, usize)> {
    let lane = each(warp.live).next().filter(|_| warp.barred == warp.live)?;
    let Action::Barrier(barrier) = &program.steps[warp.steps[lane] as usize].action else {
        return None;
    };
    Some((barrier, warp.row(program, barrier.id)[lane] as usize % 16))
}

impl Machine<'_> {
    fn start(&mut self, grid: &Grid, number: u64, Block { memory, warps }: &mut Block) {
        let (program, threads) = (self.program, grid.threads.iter().product::<u64>());
        if warps.is_empty() {
            warps.resize_with(threads.div_ceil(LANES as u64) as usize, || Warp::new(program));
            let region = |(place, (name, bytes)): (usize, &(String, u64))| {
                let bytes = if place == 0 { grid.dynamic_shared } else { *bytes };
                Region::new(name, vec![0; bytes as usize], true)
            };
            memory.shared = program.shared.iter().enumerate().map(region).collect();
            memory.local.resize((threads * program.local_bytes) as usize, 0);
        }
        memory.shared.iter_mut().for_each(|region| region.bytes.fill(undefined::BYTES[0]));
        memory.local.fill(undefined::local_byte(self.doubts));
        (memory.order, memory.arrivals) = (self.clock.start_block(), [0; 16]);
        for (warp, first) in warps.iter_mut().zip((0..threads).step_by(LANES)) {
            warp.live = Lanes::MAX >> (LANES as u64).saturating_sub(threads - first);
            (warp.first, warp.steps, warp.order) =
                (number as u32 * THREADS + first as u32, [0; LANES], Default::default());
            for &(register, special) in &program.specials {
                let row = &mut warp.registers[register as usize];
                each(warp.live).for_each(|lane| {
                    row[lane] = grid.special(special, number, first + lane as u64)
                });
            }
        }
    }

    /// Lets the warps of a barrier go on if all have come, and says whether any did.
    fn open_barrier(&mut self, Block { memory, warps }: &mut Block) -> Result<bool, Outcome> {
        let program = self.program;
        let ids = warps.iter().map(|warp| barrier_of(program, warp).map(|it| it.1)).collect_vec();
        let live = warps.iter().filter(|warp| warp.live != 0).count() as u64;
        let is_full = |warp: &Warp| {
            let (barrier, id) = barrier_of(program, warp)?;
            let threads = barrier
                .threads
                .map(|it| warp.row(program, it)[warp.live.trailing_zeros() as usize] as u32);
            let arrived =
                ids.iter().filter(|&&own| own == Some(id)).count() as u64 + memory.arrivals[id];
            (arrived >= threads.map_or(live, |it| live.min(u64::from(it) / LANES as u64)))
                .then_some(id)
        };
        let Some(id) = warps.iter().find_map(is_full) else { return Ok(false) };
        let mut waiting =
            warps.iter_mut().zip(&ids).filter(|it| *it.1 == Some(id)).map(|it| it.0).collect_vec();
        let (mut votes, mut voters) = (0, 0);
        for warp in &waiting {
            let (barrier, _) = barrier_of(program, warp).expect("it waits there");
            if barrier.is_aligned {
                barriers::check_aligned(program, warp, warp.live.trailing_zeros() as usize)?;
            }
            voters += warp.live.count_ones();
            votes +=
                barrier.tally.map_or(0, |it| warp.holding(program, it.2, warp.live).count_ones());
        }
        for warp in &mut waiting {
            if let Some((tally, register, _)) = barrier_of(program, warp).and_then(|it| it.0.tally)
            {
                let result = match tally {
                    Tally::Count => votes,
                    Tally::All => (votes == voters).into(),
                    Tally::Any => (votes > 0).into(),
                };
                warp.registers[register as usize].fill(result.into());
            }
            warp.steps.iter_mut().for_each(|step| *step += 1);
            warp.barred = 0;
        }
        memory.arrivals[id] = 0;
        self.clock.barrier(&mut memory.order, warps.iter_mut().map(|warp| &mut warp.order));
        Ok(true)
    }

    /// Runs a block until it ends or only spins, and says whether it has ended.
    fn run_block(&mut self, block: &mut Block, turn: usize) -> Result<bool, Outcome> {
        loop {
            let (mut spins, count) = (false, block.warps.len());
            for place in 0..count {
                let place = if turn.is_multiple_of(2) { place } else { count - 1 - place };
                spins |=
                    self.run_warp(&mut block.memory, &mut block.warps[(place + turn / 2) % count])?;
            }
            if block.warps.iter().all(|warp| warp.live == 0) {
                return Ok(true);
            }
            let has_opened = self.open_barrier(block)?;
            if spins {
                return Ok(false);
            } else if !has_opened {
                return Err(barriers::deadlock(self.program, &block.warps));
            }
        }
    }

    pub fn run(&mut self, grid: &Grid) -> Result<(), Outcome> {
        let (count, threads) =
            (grid.blocks.iter().product::<u64>(), grid.threads.iter().product::<u64>());
        if count > u64::from(u32::MAX / THREADS) {
            return Err(Outcome::because(
                Verdict::Excluded,
                "the grid is too large for the simulator",
            ));
        }
        let room = (COMPUTE_UNITS * (RESIDENT[0] / threads).min(RESIDENT[1])) as usize;
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(grid.seed);
        let mut numbers = (0..count).collect_vec();
        numbers.chunks_mut(NEIGHBOURS).for_each(|some| some.shuffle(&mut rng));
        let (mut numbers, mut spinning, mut ended) =
            (numbers.into_iter(), VecDeque::new(), Vec::new());
        self.clock.launch();
        loop {
            let fresh = (spinning.len() < room).then(|| numbers.next()).flatten().map(|number| {
                let mut block = ended.pop().unwrap_or_default();
                self.start(grid, number, &mut block);
                block
            });
            let Some(mut block) = fresh.or_else(|| spinning.pop_front()) else { return Ok(()) };
            match self.run_block(&mut block, rng.random_range(0..2 * LANES))? {
                true => ended.push(block),
                false => spinning.push_back(block),
            }
        }
    }
}
