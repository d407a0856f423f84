//! The registers of a warp, and where each of its lanes is.

use std::cell::RefCell;

use super::checks::order::WarpOrder;
use super::program::{Action, LANES, Lanes, Program, Row, Source, each};

thread_local! {
    /// Registers that earlier warps have left. Clearing them would take longer than most kernels run.
    static SPARE: RefCell<Vec<Vec<Row>>> = const { RefCell::new(Vec::new()) };
}

/// As many as a block has.
const MAX_SPARE: usize = 32;

pub struct Warp {
    pub registers: Vec<Row>,
    /// The next step of each lane, or the one at which it waits.
    pub steps: [u32; LANES],
    /// The number of its first thread in the launch.
    pub first: u32,
    /// The lanes that have not ended; those that wait for others of the warp; those that wait at a barrier.
    pub live: Lanes,
    pub meeting: Lanes,
    pub barred: Lanes,
    /// Whether it has read something that another thread may change since its last jump back, and how
    /// many such turns it has made without changing memory itself.
    pub has_polled: bool,
    pub idle_turns: u32,
    pub order: WarpOrder,
}

impl Warp {
    pub fn new(program: &Program) -> Self {
        let mut registers = SPARE.with_borrow_mut(Vec::pop).unwrap_or_default();
        registers.resize(program.registers.max(registers.len()), Row::default());
        let (steps, first, live, meeting, barred, has_polled, idle_turns, order) =
            Default::default();
        Self { registers, steps, first, live, meeting, barred, has_polled, idle_turns, order }
    }

    pub fn thread(&self, lane: usize) -> u32 {
        self.first + lane as u32
    }

    #[inline]
    pub fn row<'a>(&'a self, program: &'a Program, source: Source) -> &'a Row {
        match source {
            Source::Register(number) => &self.registers[number as usize],
            Source::Constant(number) => &program.constants[number as usize],
        }
    }

    /// Those of some lanes in which a predicate is true.
    #[inline]
    pub fn holding(&self, program: &Program, predicate: Source, lanes: Lanes) -> Lanes {
        let row = self.row(program, predicate);
        lanes & (0..LANES).fold(0, |all, lane| all | (row[lane] as Lanes & 1) << lane)
    }

    pub fn move_to(&mut self, lanes: Lanes, step: u32) {
        if lanes == Lanes::MAX {
            self.steps.fill(step)
        } else {
            each(lanes).for_each(|lane| self.steps[lane] = step)
        }
    }

    /// Those of some lanes that are at a step.
    pub fn at(&self, step: u32, lanes: Lanes) -> Lanes {
        lanes & (0..LANES).fold(0, |all, lane| all | Lanes::from(self.steps[lane] == step) << lane)
    }

    /// The mask of the collective at which a lane waits.
    pub fn mask_of(&self, program: &Program, lane: usize) -> Lanes {
        match program.steps[self.steps[lane] as usize].action {
            Action::Collective { mask, .. } => self.row(program, mask)[lane] as Lanes,
            _ => 0,
        }
    }
}

impl Drop for Warp {
    fn drop(&mut self) {
        let registers = std::mem::take(&mut self.registers);
        SPARE.with_borrow_mut(|all| all.extend((all.len() < MAX_SPARE).then_some(registers)));
    }
}
