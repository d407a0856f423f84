//! Runs the launches of one case on copies of its buffers, and again wherever a doubtful value may matter.

use std::sync::{Arc, Mutex};

use itertools::Itertools;

use super::checks::Doubts;
use super::checks::loops::Counter;
use super::checks::order::Clock;
use super::grid::Grid;
use super::machine::Machine;
use super::memory::Region;
use super::program::{Program, Stored};
use super::reach::Reach;
use super::trace::Notes;
use crate::backend::runtime::Usable;
use crate::model::outcome::Outcome;

/// At most this many sites are tried one by one, to find the one that changes the results.
const MAX_SITES: usize = 12;

/// A decoded kernel, and what its variables hold now.
pub struct Loaded {
    pub program: Program,
    pub reach: Reach,
    pub variables: Mutex<Vec<Stored>>,
}

pub struct Launch {
    pub kernel: Arc<Loaded>,
    pub grid: Grid,
    pub parameters: Vec<u8>,
}

/// A buffer of the case, and where it lies in the arena.
pub struct Window {
    pub at: usize,
    pub bytes: usize,
    pub usable: Option<Usable>,
}

pub struct Job {
    pub number: usize,
    pub windows: Vec<Window>,
    pub launches: Vec<Launch>,
    /// What its first run has shown, if it is traced.
    pub notes: Option<Mutex<Notes>>,
}

/// What a run has left in the buffers, and in the variables of each launch's kernel.
struct Left {
    buffers: Vec<Region>,
    variables: Vec<Vec<Region>>,
}

impl Job {
    /// Whether it may change what a later job starts with.
    pub fn has_state(&self) -> bool {
        self.launches.iter().any(|launch| launch.kernel.program.has_state)
    }

    fn is_checked(&self) -> bool {
        self.windows.iter().all(|window| window.usable.is_some())
    }

    fn attempt(
        &self,
        arena: &[u8],
        doubts: &mut Doubts,
        mut notes: Option<&mut Notes>,
        is_alive: &(dyn Fn() + Sync),
    ) -> Result<Left, Outcome> {
        let region = |&Window { at, bytes, usable }: &Window| match usable {
            Some(it) => {
                Region::new(it.name, arena[at..at + it.bytes as usize].into(), !it.is_read_only)
            }
            None => Region::new("a buffer", arena[at..at + bytes].into(), false),
        };
        let mut left =
            Left { buffers: self.windows.iter().map(region).collect(), variables: Vec::new() };
        let (mut clock, bytes) =
            (Clock::default(), self.windows.iter().map(|it| it.bytes as u64).sum());
        for (number, Launch { kernel, grid, parameters }) in self.launches.iter().enumerate() {
            let earlier =
                self.launches[..number].iter().rposition(|it| Arc::ptr_eq(&it.kernel, kernel));
            let program = &kernel.program;
            let stored = || {
                let all = kernel.variables.lock().expect("no panic while locked");
                all.iter()
                    .map(|it| Region::new(&it.name, it.bytes.clone(), program.has_state))
                    .collect()
            };
            let mut variables =
                earlier.map_or_else(stored, |earlier| left.variables[earlier].clone());
            doubts.launch = number as u32;
            let mut machine = Machine {
                program,
                reach: &kernel.reach,
                notes: notes.as_deref_mut(),
                parameters: parameters.clone(),
                buffers: &mut left.buffers,
                variables: &mut variables,
                is_checked: self.is_checked(),
                clock: &mut clock,
                doubts,
                counter: Counter::new(bytes, is_alive),
            };
            machine.run(grid)?;
            left.variables.push(variables);
        }
        left.buffers.iter_mut().for_each(|region| region.shadow = None);
        Ok(left)
    }

    /// The report of a doubt whose other value changes the results, if there is one.
    fn settle(
        &self,
        arena: &[u8],
        first: &Left,
        mut doubts: Doubts,
        is_alive: &(dyn Fn() + Sync),
    ) -> Option<Outcome> {
        let (noted, certain) = (std::mem::take(&mut doubts.noted), doubts.certain.take());
        let mut matters = |sites| {
            doubts.varied = sites;
            let is_same = |other: Left| {
                let all = itertools::izip!(&self.windows, &first.buffers, other.buffers);
                all.filter(|it| it.0.usable.is_some_and(|it| it.is_result))
                    .all(|(_, a, b)| a.bytes == b.bytes)
            };
            self.attempt(arena, &mut doubts, None, is_alive)
                .map_or_else(|it| it.verdict.is_finding(), |it| !is_same(it))
        };
        if noted.is_empty() || !self.is_checked() {
            return None;
        } else if !matters(noted.iter().map(|it| it.0).collect_vec()) {
            return certain;
        }
        let alone = noted.iter().take(MAX_SITES).find(|it| noted.len() == 1 || matters(vec![it.0]));
        Some(alone.unwrap_or(&noted[0]).1.clone())
    }

    /// The bytes that each window ends with.
    pub fn run(&self, arena: &[u8], is_alive: &(dyn Fn() + Sync)) -> Result<Vec<Vec<u8>>, Outcome> {
        let mut doubts = Doubts::default();
        let mut notes = self.notes.as_ref().map(|it| it.lock().expect("no panic while locked"));
        let first = self.attempt(arena, &mut doubts, notes.as_deref_mut(), is_alive)?;
        if let Some(fault) = self.settle(arena, &first, doubts, is_alive) {
            return Err(fault);
        }
        for (launch, regions) in
            self.launches.iter().zip(first.variables).filter(|_| self.has_state())
        {
            let mut all = launch.kernel.variables.lock().expect("no panic while locked");
            all.iter_mut().zip(regions).for_each(|(stored, region)| stored.bytes = region.bytes);
        }
        Ok(first.buffers.into_iter().map(|region| region.bytes).collect())
    }
}
