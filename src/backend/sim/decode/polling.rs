//! Tells the loads that wait for another thread from those that only read data.

use crate::backend::sim::program::{Action, Program, Register, Source, Step, Strength};

fn sources(action: &Action) -> Vec<Source> {
    match action {
        Action::Compute { from, .. } => from.to_vec(),
        Action::Load { access, .. } => vec![access.base],
        Action::Store { from, access } => [&from[..], &[access.base]].concat(),
        Action::Atomic { from, access, .. } => vec![from[0], from[1], access.base],
        Action::Collective { from, mask, .. } => [&from[..], &[*mask]].concat(),
        Action::Barrier(barrier) => barrier.tally.iter().map(|it| it.2).collect(),
        _ => Vec::new(),
    }
}

fn set(marks: &mut [bool], sources: impl IntoIterator<Item = Source>) -> bool {
    let registers = sources
        .into_iter()
        .filter_map(|it| if let Source::Register(it) = it { Some(it) } else { None });
    registers.filter(|&it| !std::mem::replace(&mut marks[it as usize], true)).count() > 0
}

fn results(action: &Action) -> &[Register] {
    match action {
        Action::Compute { to, .. } | Action::Atomic { to, .. } => std::slice::from_ref(to),
        Action::Collective { to, .. } => to,
        Action::Load { to, .. } => to,
        _ => &[],
    }
}

/// Whether the innermost loop around a step leaves the address `base` as it is.
fn rereads(steps: &[Step], at: usize, base: Source) -> bool {
    let around = (at..steps.len()).find_map(|end| match steps[end].action {
        Action::Jump(start) if start as usize <= at => Some(&steps[start as usize..end]),
        _ => None,
    });
    let moves =
        |step: &Step| matches!(base, Source::Register(it) if results(&step.action).contains(&it));
    around.is_some_and(|steps| !steps.iter().any(moves))
}

/// A volatile load counts as strong if its value can decide a branch or a loop repeats it, as with a flag. Others
/// read data, which `volatile` does not order. An atomic observes if its result is read.
pub fn mark(program: &mut Program) {
    let (mut decides, mut is_read) =
        (vec![false; program.registers], vec![false; program.registers]);
    for step in &program.steps {
        let guard = step.guard.map(|guard| guard.0);
        set(&mut is_read, sources(&step.action).into_iter().chain(guard));
        set(&mut decides, guard.filter(|_| matches!(step.action, Action::Jump(_))));
    }
    let is_volatile = |action: &Action| matches!(action, Action::Load { access, .. } if access.strength == Strength::Volatile);
    let mut spreads = program.steps.iter().any(|step| is_volatile(&step.action));
    while std::mem::take(&mut spreads) {
        for step in program.steps.iter().rev() {
            let is_computed =
                matches!(step.action, Action::Compute { .. } | Action::Collective { .. });
            if is_computed && results(&step.action).iter().any(|&it| decides[it as usize]) {
                spreads |= set(&mut decides, sources(&step.action));
            }
        }
    }
    for at in 0..program.steps.len() {
        let is_repeated = match &program.steps[at].action {
            action @ Action::Load { access, .. } if is_volatile(action) => {
                !access.is_short && rereads(&program.steps, at, access.base)
            }
            _ => false,
        };
        match &mut program.steps[at].action {
            Action::Load { to, access }
                if access.strength == Strength::Volatile
                    && (is_repeated || to.iter().any(|&it| decides[it as usize])) =>
            {
                access.strength = Strength::Strong
            }
            Action::Atomic { to, observes, .. } => *observes = is_read[*to as usize],
            _ => {}
        }
    }
    program.has_signals = program.steps.iter().any(|step| match &step.action {
        Action::Load { access, .. } => access.strength == Strength::Strong,
        Action::Atomic { observes, .. } => *observes,
        _ => false,
    });
}
