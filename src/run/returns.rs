//! Calls a Python function before a job begins, to learn what its target leaves open about its results.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;

use crate::generate::{Search, Space};
use crate::model::adapter::Returned;
use crate::model::case::Case;
use crate::model::device::Device;
use crate::model::operator::Reduction;
use crate::model::outcome::Reason;
use crate::spec::Target;
use crate::worker::{Runner, Watchdog};

/// How many cases are drawn for a reduction. A function may decline the first few.
const CASES: u64 = 64;

/// The function's file may import PyTorch.
const BUILD: Duration = Duration::from_secs(180);

/// Cases within what the user asked for, the smallest first. With one element in a line, a result for
/// each element would look like a total.
fn samples(target: &Arc<Target>, device: &Device, space: &Space, of: &Reduction) -> Vec<Case> {
    let space = Space { types: vec![of.element], ops: vec![of.op], ..space.clone() };
    let rounds = Search::new(std::slice::from_ref(target), device, &space, 0, Some(CASES));
    let cases = rounds.take(CASES as usize).flat_map(|round| round.cases).take(CASES as usize);
    let cases = cases.filter(|case| case.shape.elements() > 0);
    cases.sorted_by_key(|case| (case.shape.size < 2, case.shape.bulk())).collect()
}

fn ask(runner: &mut Runner, cases: Vec<Case>) -> Option<Option<Returned>> {
    for case in cases {
        let outcome = runner.run(0, &[Case { repeats: 1, ..case }]).ok()?.remove(0);
        match outcome.reason() {
            Some(Reason::Returned(returned)) => return Some(Some(returned)),
            // The search will meet that too, and report it.
            _ if outcome.is_fatal() => return None,
            _ => {}
        }
    }
    Some(None)
}

/// The target with the type of its function's results, and with what it `gives`, where its file has not said.
pub fn learn(
    target: Arc<Target>,
    devices: &[Device],
    space: &Space,
    timeout: Option<Duration>,
) -> Result<Arc<Target>> {
    let open = space.reductions(&target).into_iter().filter(|it| target.leaves_open(it));
    let open = open.collect_vec();
    let device = devices.iter().find(|device| target.runs_on(device));
    let Some(device) = device.filter(|_| !open.is_empty()) else { return Ok(target) };
    let asking = Arc::new(target.asking()?);
    let watchdog = Watchdog { fixed: timeout, base: Watchdog::UNCONFIRMED, build: BUILD };
    let (targets, memory_cap) = (vec![asking.clone()], space.memory_cap(device));
    let mut runner = Runner::new(device.clone(), targets, watchdog, memory_cap, Arc::default());
    let mut seen = Vec::new();
    for &reduction in &open {
        let Some(returned) = ask(&mut runner, samples(&asking, device, space, &reduction)) else {
            break;
        };
        seen.extend(returned.map(|returned| (reduction, returned)));
    }
    if seen.len() == open.len() {
        runner.rest();
    }
    target.with_returns(&seen).map(Arc::new)
}
