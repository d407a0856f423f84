//! Finds accesses to one cell that nothing orders, of which one writes and not both are strong.

use super::order::{Observer, Stamp};
use super::{Doubt, Doubts, report, thread_name};
use crate::backend::sim::memory;
use crate::backend::sim::program::{Action, Program, Strength};
use crate::model::outcome::{Outcome, Verdict};
use crate::model::plan::SCRATCH;

#[derive(Clone, Copy, Default)]
struct Cell {
    write: Stamp,
    /// Two reads since then, with no order between them if there are such.
    reads: [Stamp; 2],
    /// What it held before that write.
    before: u32,
    /// Whether the write and each read was strong.
    strong: [bool; 3],
    /// Whether several threads have stored its value, so that any may read it.
    is_agreed: bool,
}

/// The history of a region's cells, which are as wide as its narrowest access and at most four bytes.
#[derive(Clone, Default)]
pub struct Shadow {
    cells: Vec<Cell>,
    /// A cell has `4 >> narrowing` bytes.
    narrowing: u32,
}

/// One access of at most eight bytes.
pub struct Watched<'a> {
    pub observer: Observer<'a>,
    pub program: &'a Program,
    pub doubts: &'a mut Doubts,
    pub name: &'a str,
    pub address: u64,
    pub at: usize,
    pub is_strong: bool,
    pub is_shared: bool,
}

impl Watched<'_> {
    /// `verbs` say what the earlier access did, and what this one does.
    fn race(&mut self, step: u32, kind: Doubt, earlier: Stamp, verbs: [&str; 2]) -> bool {
        let Self { observer, program, name, at, is_shared, .. } = *self;
        let own = observer.stamp;
        // No compiler makes up a store or a volatile read, so their races are in the source. Scratch memory
        // may have a cell for stores that nobody reads.
        let are_written =
            [earlier, own].iter().all(|it| match &program.steps[it.step as usize].action {
                Action::Load { access, .. } => access.strength == Strength::Volatile,
                Action::Store { access, .. } => access.strength == Strength::Plain,
                _ => false,
            });
        let is_certain = are_written
            && if kind == Doubt::Overwrite { !is_shared && name != SCRATCH } else { is_shared };
        let effect = if is_certain { "" } else { ". In the other order the results differ" };
        let describe = || -> Outcome {
            let lacking = match earlier.thread ^ own.thread {
                ..32 => {
                    "no `__syncwarp` or barrier orders them, and the lanes of a warp need not run in step"
                }
                32..super::THREADS => "no barrier orders them",
                _ => "no fence and atomic order them",
            };
            let [first, second] =
                [earlier, own].map(|it| (thread_name(it.thread), program.line_of(it.step)));
            let detail = format!(
                "{} {} byte {at} of `{name}` at {}, and {} {} it at {}; {lacking}{effect}",
                first.0, verbs[0], first.1, second.0, verbs[1], second.1
            );
            report(Verdict::Race, if is_shared { "shared memory" } else { "global memory" }, detail)
        };
        if is_certain {
            self.doubts.certain.get_or_insert_with(describe);
        }
        self.doubts.raise(step, kind, describe)
    }

    /// The times of an earlier block mean nothing in shared memory.
    #[inline]
    fn is_stale(&self, stamp: Stamp) -> bool {
        stamp.time < if self.is_shared { self.observer.block.started } else { 1 }
    }

    #[inline]
    fn follows(&self, earlier: Stamp, is_write: bool) -> bool {
        self.is_stale(earlier) || self.observer.follows(earlier, is_write)
    }

    fn key(&self, Stamp { thread, time, step }: Stamp, offset: usize) -> ([u32; 3], u64) {
        ([thread, time, step], self.address + offset as u64)
    }
}

impl Shadow {
    /// The cells of an access, and their width.
    #[inline]
    fn cells(&mut self, at: usize, bytes: usize) -> (&mut [Cell], usize) {
        while bytes < 4 >> self.narrowing {
            let half = 16 >> self.narrowing;
            self.cells = self
                .cells
                .iter()
                .flat_map(|&it| [it, Cell { before: it.before >> half, ..it }])
                .collect();
            self.narrowing += 1;
        }
        let shift = 2 - self.narrowing;
        let (first, end) = (at >> shift, (at + bytes) >> shift);
        if end > self.cells.len() {
            self.cells.resize(end, Cell::default());
        }
        (&mut self.cells[first..end], 1 << shift)
    }

    /// The value that a read gets, and a mask of those of its bits that nobody has written.
    #[inline]
    pub fn read(&mut self, access: &mut Watched, bytes: &[u8]) -> (u64, u64) {
        let (mut value, mut unwritten, own) = (memory::read(bytes), 0, access.observer.stamp);
        let (cells, width) = self.cells(access.at, bytes.len());
        for (cell, offset) in cells.iter_mut().zip((0..).step_by(width)) {
            let mask = (u64::MAX >> (64 - 8 * width)) << (8 * offset);
            let mut replace =
                |other: u32| value = value & !mask | u64::from(other) << (8 * offset) & mask;
            if access.is_stale(cell.write) {
                unwritten |= mask;
            } else if !(access.is_strong && cell.strong[0]
                || cell.is_agreed
                || access.follows(cell.write, true))
                && access.race(own.step, Doubt::StaleRead, cell.write, ["writes", "reads"])
            {
                replace(cell.before);
            }
            if access.doubts.varies(own.step, Doubt::EarlyRead) {
                access.doubts.later.get(&access.key(own, offset)).copied().map(replace);
            }
            let slot = usize::from(!access.follows(cell.reads[0], false));
            (cell.reads[slot], cell.strong[1 + slot]) = (own, access.is_strong);
        }
        (value, unwritten)
    }

    /// Makes a write, and says whether it is the first to any of its cells.
    #[inline]
    pub fn write(&mut self, access: &mut Watched, bytes: &mut [u8], value: u64) -> bool {
        let (own, mut is_first) = (access.observer.stamp, false);
        let (cells, width) = self.cells(access.at, bytes.len());
        for ((cell, bytes), offset) in
            cells.iter_mut().zip(bytes.chunks_mut(width)).zip((0..).step_by(width))
        {
            let (old, new) = (
                memory::read(bytes) as u32,
                (value >> (8 * offset)) as u32 & u32::MAX >> (32 - 8 * width),
            );
            let (is_fresh, is_ordered) =
                (access.is_stale(cell.write), access.follows(cell.write, true));
            is_first |= is_fresh;
            // A store of the value that is there changes nothing for anyone, in any order.
            if old == new && !is_fresh {
                cell.is_agreed |= !is_ordered && !access.is_strong;
                continue;
            }
            let is_lost = !(is_ordered || access.is_strong && cell.strong[0])
                && access.race(own.step, Doubt::Overwrite, cell.write, ["writes", "writes"]);
            for (read, was_strong) in cell.reads.into_iter().zip(&cell.strong[1..]) {
                if !(*was_strong && access.is_strong || old == new || access.follows(read, false)) {
                    access.race(read.step, Doubt::EarlyRead, read, ["reads", "writes"]);
                    access.doubts.later.insert(access.key(read, offset), new);
                }
            }
            if !is_lost {
                *cell = Cell {
                    write: own,
                    before: old,
                    strong: [access.is_strong, false, false],
                    ..Cell::default()
                };
                memory::write(bytes, new.into());
            }
        }
        is_first
    }
}
