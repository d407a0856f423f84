//! Tells the loads that wait for another thread from those that only read data.

use crate::backend::sim::program::{Action, Program, Register, Source, Strength};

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

/// A volatile load counts as strong if its value can decide a branch, as that of a flag does. Others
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
            let results: &[Register] = match &step.action {
                Action::Compute { to, .. } => std::slice::from_ref(to),
                Action::Collective { to, .. } => to,
                _ => &[],
            };
            if results.iter().any(|&it| decides[it as usize]) {
                spreads |= set(&mut decides, sources(&step.action));
            }
        }
    }
    for step in &mut program.steps {
        match &mut step.action {
            Action::Load { to, access }
                if access.strength == Strength::Volatile
                    && to.iter().any(|&it| decides[it as usize]) =>
            {
                access.strength = Strength::Strong
            }
            Action::Atomic { to, observes, .. } => *observes = is_read[*to as usize],
            _ => {}
        }
    }
}
