//! Says which accesses come before which: within a warp by its `*_sync` calls, within a block by
//! barriers, and otherwise by fences and atomics.
//!
//! The simulator runs one warp at a time, so one clock serves them all. It ticks at each of those events.

use foldhash::HashMap;

use super::THREADS;
use crate::backend::sim::program::{LANES, Lanes, each};

/// Who made an access, when, and at which step. Time 0 is never.
#[derive(Clone, Copy, Default)]
pub struct Stamp {
    pub thread: u32,
    pub time: u32,
    pub step: u32,
}

/// A cell through which threads may signal: its address, and its block if it is in shared memory.
pub type Signal = (u64, u32);

/// When each signal was last read.
type Heard = HashMap<Signal, u32>;

/// The times before which a warp's own accesses are covered, and those of its whole block.
type Cover = [u32; 2];

#[derive(Default)]
pub struct WarpOrder {
    /// When all its lanes last met, and when each last heard of each other at a smaller meeting.
    synced: u32,
    lanes: Option<Box<[[u32; LANES]; LANES]>>,
    /// What its last fence for the block covers, and its last for the device.
    fenced: [Cover; 2],
    heard: Heard,
}

#[derive(Default)]
pub struct BlockOrder {
    pub started: u32,
    synced: u32,
    /// Whether a warp has had a fence for the device since the last barrier, and the last barrier after one.
    has_fence: bool,
    flushed: u32,
    heard: Heard,
}

/// A strong write, and what a thread that reads it may take to have happened.
struct Release {
    time: u32,
    warp: u32,
    reads: Cover,
    /// The writes for its own block, and for others.
    writes: [Cover; 2],
}

#[derive(Default)]
struct Log {
    by_block: HashMap<u32, Vec<Release>>,
    /// What its writers had heard themselves, and when they passed that on.
    passed_on: Vec<(u32, Signal, u32)>,
}

pub struct Clock {
    pub now: u32,
    /// All accesses of earlier launches are before this time.
    launched: u32,
    logs: HashMap<Signal, Log>,
}

impl Default for Clock {
    fn default() -> Self {
        Self { now: 1, launched: 1, logs: HashMap::default() }
    }
}

impl Clock {
    fn tick(&mut self) -> u32 {
        self.now += 1;
        self.now
    }

    pub fn launch(&mut self) {
        self.launched = self.tick();
        self.logs.clear();
    }

    pub fn start_block(&mut self) -> BlockOrder {
        BlockOrder { started: self.tick(), ..BlockOrder::default() }
    }

    /// Some lanes meet, of those that are `live`.
    pub fn meet(&mut self, warp: &mut WarpOrder, lanes: Lanes, live: Lanes) {
        let now = self.tick();
        if lanes == live {
            warp.synced = now;
            return;
        }
        let known = warp.lanes.get_or_insert_default();
        let mut all = [0; LANES];
        for lane in each(lanes) {
            all.iter_mut().zip(known[lane]).for_each(|(time, own)| *time = own.max(*time));
            all[lane] = now;
        }
        each(lanes).for_each(|lane| known[lane] = all);
    }

    pub fn barrier<'a>(
        &mut self,
        block: &mut BlockOrder,
        warps: impl Iterator<Item = &'a mut WarpOrder>,
    ) {
        block.synced = self.tick();
        if std::mem::take(&mut block.has_fence) {
            block.flushed = block.synced;
        }
        for (signal, time) in warps.flat_map(|warp| warp.heard.drain()) {
            block.heard.entry(signal).and_modify(|own| *own = time.max(*own)).or_insert(time);
        }
    }

    pub fn fence(&mut self, block: &mut BlockOrder, warp: &mut WarpOrder, is_wide: bool) {
        let cover = [self.tick(), block.synced];
        warp.fenced[..=usize::from(is_wide)].fill(cover);
        block.has_fence |= is_wide;
    }

    /// A strong write. Only a fence before it makes earlier writes visible with it.
    pub fn release(&mut self, signal: Signal, thread: u32, block: &BlockOrder, warp: &WarpOrder) {
        let time = self.tick();
        let log = self.logs.entry(signal).or_default();
        let writes = [warp.fenced[0], [warp.fenced[1][0], warp.fenced[1][1].max(block.flushed)]];
        let release =
            Release { time, warp: thread / LANES as u32, reads: [time, block.synced], writes };
        log.by_block.entry(thread / THREADS).or_default().push(release);
        if writes != [[0; 2]; 2] {
            let heard = warp.heard.iter().chain(&block.heard).filter(|it| *it.0 != signal);
            log.passed_on.extend(heard.map(|(&other, &when)| (time, other, when)));
        }
    }

    /// A strong read. CUDA's own samples have no fence after one, so none is asked for.
    pub fn acquire(&self, signal: Signal, warp: &mut WarpOrder) {
        if self.logs.contains_key(&signal) {
            warp.heard.insert(signal, self.now);
        }
    }
}

/// A thread that is about to make an access.
#[derive(Clone, Copy)]
pub struct Observer<'a> {
    pub stamp: Stamp,
    pub clock: &'a Clock,
    pub block: &'a BlockOrder,
    pub warp: &'a WarpOrder,
}

impl Observer<'_> {
    /// Whether an earlier access is sure to come before this one.
    #[inline]
    pub fn follows(&self, earlier: Stamp, is_write: bool) -> bool {
        let (own, warp) = (self.stamp.thread, self.warp);
        let in_warp = || {
            let (lane, other) = (own as usize % LANES, earlier.thread as usize % LANES);
            earlier.time < warp.synced
                || warp.lanes.as_ref().is_some_and(|known| earlier.time < known[lane][other])
        };
        earlier.time < self.clock.launched
            || earlier.thread == own
            || earlier.thread / THREADS == own / THREADS
                && (earlier.time < self.block.synced
                    || (earlier.thread ^ own) < LANES as u32 && in_warp())
            || !(warp.heard.is_empty() && self.block.heard.is_empty())
                && self.has_heard_of(earlier, is_write)
    }

    fn has_heard_of(&self, earlier: Stamp, is_write: bool) -> bool {
        let is_far = earlier.thread / THREADS != self.stamp.thread / THREADS;
        let covers = |release: &Release| {
            let [own, block] =
                if is_write { release.writes[usize::from(is_far)] } else { release.reads };
            earlier.time < block
                || earlier.time < own && earlier.thread / LANES as u32 == release.warp
        };
        let mut open: Vec<_> =
            self.warp.heard.iter().chain(&self.block.heard).map(|it| (*it.0, *it.1)).collect();
        let mut seen = Heard::default();
        while let Some((signal, time)) = open.pop() {
            if time <= earlier.time || seen.get(&signal).is_some_and(|&known| known >= time) {
                continue;
            }
            seen.insert(signal, time);
            let log = &self.clock.logs[&signal];
            let releases = log.by_block.get(&(earlier.thread / THREADS)).into_iter().flatten();
            if releases.rev().any(|release| release.time <= time && covers(release)) {
                return true;
            }
            open.extend(log.passed_on.iter().filter(|it| it.0 <= time).map(|it| (it.1, it.2)));
        }
        false
    }
}
