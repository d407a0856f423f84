//! What the simulator watches for, a kind of fault in each file.

pub mod barriers;
pub mod bounds;
pub mod loops;
pub mod order;
pub mod races;
pub mod undefined;

use foldhash::HashMap;

use crate::model::outcome::{Outcome, Verdict};
use crate::model::sanitizer::SIMULATOR;

/// The threads of block n are numbered from `n * THREADS` on.
pub const THREADS: u32 = 1024;

pub fn report(verdict: Verdict, error: &str, detail: String) -> Outcome {
    let mut outcome = Outcome::failed(verdict, error, detail);
    outcome.trouble.get_or_insert_default().reporter = Some(SIMULATOR.into());
    outcome
}

pub fn thread_name(thread: u32) -> String {
    format!("thread {} of block {}", thread % THREADS, thread / THREADS)
}

/// A step of a launch, at which a value may be another on a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub launch: u32,
    pub step: u32,
    pub kind: Doubt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Doubt {
    /// A read after a write, a read before one, or two writes, with no order between them.
    StaleRead,
    EarlyRead,
    Overwrite,
    Undefined,
    /// Memory of the thread's own, which is varied as a whole.
    Unset,
}

/// Compilers load ahead and then select, so a value that races or is undefined is no fault until it
/// reaches a result. A first run notes where there are such values, and further runs vary them.
#[derive(Default)]
pub struct Doubts {
    pub launch: u32,
    /// Each site, with the report to make if it changes a result.
    pub noted: Vec<(Site, Outcome)>,
    /// A race that is a fault whatever the results are.
    pub certain: Option<Outcome>,
    /// The sites at which this run takes the other value.
    pub varied: Vec<Site>,
    /// What reads would have got had they come later, by their thread, time, step and byte.
    pub later: HashMap<([u32; 3], u64), u32>,
}

impl Doubts {
    /// Notes a doubt, and says whether to take the other value.
    pub fn raise(&mut self, step: u32, kind: Doubt, report: impl FnOnce() -> Outcome) -> bool {
        let site = Site { launch: self.launch, step, kind };
        if self.varied.is_empty() && self.noted.iter().all(|it| it.0 != site) {
            self.noted.push((site, report()));
        }
        self.varies(step, kind)
    }

    #[inline]
    pub fn varies(&self, step: u32, kind: Doubt) -> bool {
        self.varied.contains(&Site { launch: self.launch, step, kind })
    }
}
