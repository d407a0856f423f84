//! Runs launches of a kernel that has no target file as ordinary plans, and reads back what they changed.

use std::sync::{Arc, Mutex};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::backend::{Backend, Phase, Stop, Task};
use crate::model::case::Memory;
use crate::model::element::{Bits, Element};
use crate::model::input::Sequence;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::plan::{
    Arg, Body, Buffer, Cells, Contents, Geometry, Holds, Kernel, Launch, Plan, Results,
};

/// An argument in the wrong role sends accesses far astray. With this much around the buffers, few
/// of them crash the worker.
const MARGIN: u64 = 48 << 20;

/// A buffer of `count` elements. The first components of the first ones are `head`, and all else is `rest`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listed {
    pub element: Element,
    pub count: u64,
    pub head: Vec<Bits>,
    pub rest: Bits,
}

/// One launch, with all that it is given.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RawLaunch {
    pub buffers: Vec<Listed>,
    pub geometry: Geometry,
    /// Bytes of dynamic shared memory.
    pub shared: u64,
    pub args: Vec<Arg>,
}

/// What a launch did.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Changes {
    /// For each buffer, the first components of its elements, up to the last that changed.
    pub buffers: Vec<Vec<Bits>>,
    /// Whether it wrote just outside a buffer.
    pub overran: bool,
}

impl Listed {
    pub fn at(&self, index: u64) -> Bits {
        self.head.get(index as usize).copied().unwrap_or(self.rest)
    }

    fn buffer(&self) -> Buffer {
        let slots = self.element.slots();
        let mut head = vec![self.rest; self.head.len() * slots as usize];
        head.iter_mut().step_by(slots as usize).zip(&self.head).for_each(|(to, &bits)| *to = bits);
        let (element, count) = (self.element.scalar.into(), self.count * slots);
        Buffer { poison: self.rest, ..Buffer::new("tmp", element, count, Contents::Listed(head)) }
    }

    fn changed(&self, bytes: &[u8]) -> Vec<Bits> {
        let (scalar, width) = (self.element.scalar, self.element.bytes() as usize);
        // Most of a buffer is spare, and comparing it in long stretches is much quicker.
        let spare = self.rest.to_le_bytes()[..scalar.bytes() as usize].repeat(256);
        let (head, tail) = bytes.split_at(self.head.len() * width);
        let stretches = tail.chunks(spare.len()).rposition(|stretch| !spare.starts_with(stretch));
        let reach = head.len() + stretches.map_or(0, |last| (last + 1) * spare.len());
        let cells = bytes.chunks(width).take(reach.div_ceil(width)).map(|cell| scalar.read(cell));
        let last = cells.clone().enumerate().rposition(|(at, bits)| bits != self.at(at as u64));
        cells.take(last.map_or(0, |last| last + 1)).collect()
    }
}

impl RawLaunch {
    pub(super) fn plan(&self, kernel: &Arc<Kernel>) -> Plan {
        let (kernel, args) = (kernel.clone(), self.args.iter().cloned().collect());
        let launch = Launch { kernel, geometry: self.geometry, shared: self.shared, args };
        let mut plan = Plan { margin: MARGIN, ..Plan::new(Body::Launches([launch].into())) };
        for buffer in self.buffers.iter().map(Listed::buffer) {
            let (name, count) = (buffer.role, buffer.count);
            let cells = Cells::of(plan.add(buffer), count, None);
            plan.add_output(name, Holds::Named, cells);
        }
        plan
    }
}

/// A plan that is only built.
pub(super) fn unlaunched(kernel: &Arc<Kernel>) -> Plan {
    let (buffers, args) = Default::default();
    RawLaunch { buffers, geometry: Geometry::linear(1, 1), shared: 0, args }.plan(kernel)
}

/// Any failure ends the worker, since an error may be sticky and its memory corrupt.
pub(super) fn observe(
    backend: &mut dyn Backend,
    launches: &[RawLaunch],
    plans: &[Plan],
    progress: &(dyn Fn(Phase) + Sync),
) -> Result<Vec<Changes>, Stop> {
    let input = &Sequence::flat(0).into();
    let task = |plan| Task { plan, input, memory: Memory::Buffer, predicted: None };
    let changed = Mutex::new(vec![None; plans.len()]);
    let record = |job: usize, results: Results| {
        let buffers = launches[job].buffers.iter().zip(results.outputs);
        let buffers = buffers.map(|(buffer, bytes)| buffer.changed(bytes)).collect();
        changed.lock().expect("no panic while locked")[job] = Some(buffers);
        Outcome::of(Verdict::Pass)
    };
    let outcomes = match backend.run(&plans.iter().map(task).collect_vec(), progress, &record) {
        // That an argument does not fit is only one more way for a guess to fail.
        Err(Stop::Misdescribed(why)) => Err(Outcome::because(Verdict::ApiError, why))?,
        outcomes => outcomes?,
    };
    let changes = |(outcome, changed): (Outcome, Option<_>)| match changed {
        Some(buffers) => Ok(Changes { buffers, overran: outcome.verdict == Verdict::Overrun }),
        None => Err(outcome.into()),
    };
    let changed = changed.into_inner().expect("no panic while locked");
    outcomes.into_iter().zip(changed).map(changes).collect()
}
