//! Confirms a failed trial in fresh workers, and tells which failures have one cause.

use std::cell::Cell;
use std::time::Duration;

use crate::model::finding::{Finding, Test};
use crate::model::outcome::Verdict;
use crate::model::plan::digest;
use crate::model::trial::{Soak, Trial, Tried};
use crate::probe::{Bounds, Order, is_large, series};

/// How many fresh workers a failure is tried in.
pub(super) const TRIES: u32 = 3;

/// Makes a trial in a fresh worker. `None` means that the run was interrupted.
pub type RunTrial<'a> = &'a mut dyn FnMut(Order) -> Option<Tried>;

/// The id of a failure's finding. It holds only what failures with one cause share, so it stays the
/// same wherever shrinking ends. Calls and kinds of memory often share a runtime's code.
pub fn finding_id(Tried { device, trial, outcome, .. }: &Tried) -> String {
    let class = match trial {
        Trial::Fill(fill) => if is_large(fill) { "large" } else { "small" }.into(),
        trial => trial.op(),
    };
    // Whether a stray write is seen or raises a signal, and which, depends on what lies there.
    let strays = matches!(outcome.verdict, Verdict::Overrun | Verdict::Crash);
    let (probe, label) = (trial.probe().to_string(), outcome.label());
    let hash = digest([&*probe, &class, if strays { "stray" } else { &label }, device]);
    format!("probe-{probe}-{:06x}", hash >> 104)
}

pub(super) fn last_step(tried: &Tried) -> Option<u64> {
    Some(tried.series.first()?.points.last()?.0)
}

/// Whether a second run confirms the first: memory grows as fast, or bandwidth falls as soon.
pub(super) fn agrees(first: &Tried, second: &Tried) -> bool {
    let rate = |tried: &Tried| series::leak(&tried.series).map(|leak| leak.1.per_launch);
    let cliff = |tried: &Tried| series::cliff(&tried.series.first()?.points, 0);
    finding_id(first) == finding_id(second)
        && match first.outcome.verdict {
            Verdict::Leak => rate(first).zip(rate(second)).is_some_and(|(a, b)| 2.0 * b > a),
            Verdict::Slowdown => cliff(first)
                .zip(cliff(second))
                .is_some_and(|(a, b)| a.after <= b.at && b.after <= a.at),
            _ => true,
        }
}

/// Makes a failed trial again. `None` means that it is no finding.
pub fn confirm(order: Order, first: &Tried, bounds: &Bounds, run: RunTrial) -> Option<Finding> {
    let reruns = Cell::new(0);
    let mut again = |order| {
        run(order).inspect(|_| reruns.update(|it| it + 1)).filter(|second| agrees(first, second))
    };
    let (shown, hits, tries, remark) = match (first.outcome.verdict, first.trial) {
        (Verdict::Hang, _) if bounds.avoids_hangs() => {
            let remark = "It was not repeated, since that would hang the GPU again.";
            (first.clone(), 1, 1, Some(remark.into()))
        }
        // A pool that is filling up looks like a leak until it is full.
        (Verdict::Leak, Trial::Soak(soak)) => {
            let size = last_step(first)?;
            let trial = Trial::Soak(Soak { size: 3 * size, ..soak });
            let time = order.time.map(|time| (4 * time).max(Duration::from_secs(10)));
            let longer = again(Order { trial, time, ..order })?;
            let launches = last_step(&longer).filter(|&launches| 2 * launches >= 3 * size)?;
            let remark = format!(
                "In a fresh process it kept growing through {launches} launches, with the queue \
                 drained before every reading, so it is neither warm-up nor backlog."
            );
            (
                Tried { trial: Trial::Soak(Soak { size, ..soak }), ..first.clone() },
                2,
                2,
                Some(remark),
            )
        }
        // Another process can take the device or its memory once, but hardly always there.
        (Verdict::Slowdown | Verdict::ResourceError, _) => {
            (1..TRIES).try_for_each(|_| again(Order::of(first.trial)).map(drop))?;
            (first.clone(), TRIES, TRIES, None)
        }
        _ => match (1..=TRIES).find_map(|n| Some((again(Order { room: 0, ..order })?, n))) {
            Some((second, n)) => (second, 2, n + 1, None),
            None if first.outcome.may_be_the_machines() => return None,
            None => {
                let remark = "It was seen once, and no fresh worker showed it again.";
                (first.clone(), 1, 1 + reruns.get(), Some(remark.into()))
            }
        },
    };
    let Tried { device, trial, outcome, series } = shown;
    let finding = Finding::new(&trial.probe().target(), &device, Test::Probe(trial), outcome);
    let (id, explanation) = (finding_id(first), remark.into_iter().collect());
    Some(Finding { id, hits, tries, unconfirmed: hits == 1, explanation, series, ..finding })
}
