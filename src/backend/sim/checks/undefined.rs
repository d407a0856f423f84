//! Values that a GPU leaves open: those of unwritten memory, and those of lanes that take no part in a shuffle.

use super::{Doubt, Doubts, report, thread_name};
use crate::backend::sim::program::Program;
use crate::model::outcome::Verdict;

/// Each byte of such a value, and that of the other one that is tried. In any type both are large, and
/// their signs differ, so that they part under a sum, an extreme or a comparison.
pub const BYTES: [u8; 2] = [0x77, 0xf5];

pub fn value(is_varied: bool) -> u64 {
    u64::from_le_bytes([BYTES[usize::from(is_varied)]; 8])
}

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub program: &'a Program,
    pub step: u32,
    pub thread: u32,
}

impl Reader<'_> {
    fn doubt(
        self,
        doubts: &mut Doubts,
        kind: Doubt,
        error: &str,
        what: impl FnOnce() -> String,
    ) -> u64 {
        let describe = || {
            let (thread, line) = (thread_name(self.thread), self.program.line_of(self.step));
            report(
                Verdict::BadAccess,
                error,
                format!("{thread} reads {} at {line}, and that value reaches a result", what()),
            )
        };
        value(doubts.raise(self.step, kind, describe))
    }

    pub fn unwritten(self, doubts: &mut Doubts, name: &str, at: usize) -> u64 {
        self.doubt(doubts, Doubt::Undefined, "unwritten memory", || {
            format!("byte {at} of `{name}`, which nobody has written,")
        })
    }

    pub fn outside(self, doubts: &mut Doubts, place: impl FnOnce() -> String) -> u64 {
        self.doubt(doubts, Doubt::Undefined, "out of bounds", place)
    }

    pub fn absent_lane(self, doubts: &mut Doubts, lane: usize) -> u64 {
        self.doubt(doubts, Doubt::Undefined, "absent lane", || {
            format!("from lane {lane}, which takes no part in the shuffle,")
        })
    }

    /// A thread's own memory starts full of the first value, so a read of that may be of an unwritten cell.
    pub fn local(self, doubts: &mut Doubts, read: u64, bytes: usize) {
        if read == value(false) >> (64 - 8 * bytes) {
            self.doubt(doubts, Doubt::Unset, "unwritten memory", || {
                "a variable of its own that it has not set".into()
            });
        }
    }
}

/// The byte that fills each thread's own memory in this run.
pub fn local_byte(doubts: &Doubts) -> u8 {
    BYTES[usize::from(doubts.varied.iter().any(|site| site.kind == Doubt::Unset))]
}
