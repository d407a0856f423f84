//! A kernel as the interpreter runs it: one list of steps, with every call in place.

use smallvec::SmallVec;

use super::arithmetic::Arithmetic;
use super::opcode::Type;

pub const LANES: usize = 32;

/// A register of each lane of a warp.
pub type Row = [u64; LANES];

/// A set of a warp's lanes.
pub type Lanes = u32;

#[inline]
pub fn each(mut lanes: Lanes) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (lanes != 0).then(|| lanes.trailing_zeros() as usize % LANES);
        lanes &= lanes.wrapping_sub(1);
        lane
    })
}

pub type Register = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Register(Register),
    /// The number of one of the program's constants.
    Constant(u32),
}

/// What a register that cannot be written holds. A number is that of an axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Special {
    Thread(usize),
    Threads(usize),
    Block(usize),
    Blocks(usize),
    Lane,
    Warp,
    /// The lanes below this one, this one and those above it, as far as each is wanted.
    LaneMask([bool; 3]),
    DynamicShared,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strength {
    Plain,
    Volatile,
    /// It may meet others of its kind with no order between them, as an atomic or a load that polls does.
    Strong,
}

#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub base: Source,
    pub offset: i64,
    /// Whether the address has only 32 bits that count.
    pub is_short: bool,
    pub element: Type,
    pub strength: Strength,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

/// What the lanes of a mask do together.
pub enum Collective {
    Sync,
    Shuffle(Shuffle),
    All,
    Any,
    Uniform,
    Ballot,
    MatchAny(Type),
    MatchAll(Type),
    Reduce(Arithmetic),
    Elect,
    /// It has no mask: its lanes are those that meet there.
    ActiveMask,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tally {
    Count,
    All,
    Any,
}

pub struct Barrier {
    pub id: Source,
    pub threads: Option<Source>,
    /// Whether the threads wait there, and do not just arrive.
    pub waits: bool,
    /// Whether all lanes of a warp must be at the same instruction.
    pub is_aligned: bool,
    pub tally: Option<(Tally, Register, Source)>,
}

pub enum Action {
    Compute {
        to: Register,
        from: [Source; 4],
        arithmetic: Arithmetic,
    },
    Load {
        to: SmallVec<[Register; 4]>,
        access: Access,
    },
    Store {
        from: SmallVec<[Source; 4]>,
        access: Access,
    },
    /// `arithmetic` gets the cell and then the operands. `observes` says whether its result is ever read.
    Atomic {
        to: Register,
        from: [Source; 2],
        access: Access,
        arithmetic: Arithmetic,
        observes: bool,
    },
    /// Whether it orders accesses for other blocks too.
    Fence {
        is_wide: bool,
    },
    /// `to` has a value and a predicate.
    Collective {
        to: [Register; 2],
        from: [Source; 3],
        mask: Source,
        kind: Collective,
    },
    Barrier(Barrier),
    Jump(u32),
    Exit,
    /// The kernel ends its launch with the error of this name.
    Trap(&'static str),
    /// The simulator does not know this.
    Unknown(String),
}

pub struct Step {
    pub action: Action,
    /// A predicate, and the value at which the step is taken.
    pub guard: Option<(Source, bool)>,
    /// Its place among the program's lines.
    pub line: u32,
}

/// A variable outside the registers. Its place in its list gives its address.
#[derive(Clone)]
pub struct Stored {
    pub name: String,
    pub bytes: Vec<u8>,
}

#[derive(Default)]
pub struct Program {
    pub steps: Vec<Step>,
    pub constants: Vec<Row>,
    pub registers: usize,
    /// Whether any of its steps can learn what another thread has done.
    pub has_signals: bool,
    pub specials: Vec<(Register, Special)>,
    /// Where each parameter starts, and its bytes.
    pub parameters: Vec<(u64, u64)>,
    /// The bytes of each thread's own memory.
    pub local_bytes: u64,
    /// The name and the bytes of each shared variable. The first is the dynamic one, and has none.
    pub shared: Vec<(String, u64)>,
    /// The variables in global and constant memory, as the module starts with them.
    pub globals: Vec<Stored>,
    /// Whether it has a variable that a launch may change for the next.
    pub has_state: bool,
    pub max_threads: u64,
    /// Source lines, such as `reduce.cu:12`.
    pub lines: Vec<String>,
}

impl Program {
    pub fn line_of(&self, step: u32) -> &str {
        &self.lines[self.steps[step as usize].line as usize]
    }
}
