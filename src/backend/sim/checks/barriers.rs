//! Barriers and `*_sync` calls that not all of their threads reach. Those that have ended need not.

use super::report;
use crate::backend::sim::program::{Lanes, Program, each};
use crate::backend::sim::warp::Warp;
use crate::model::outcome::{Outcome, Verdict};

fn divergence(detail: String) -> Outcome {
    report(Verdict::Race, "divergence", detail)
}

fn place(program: &Program, warp: &Warp, lane: usize) -> String {
    format!(
        "{} waits at {}",
        super::thread_name(warp.thread(lane)),
        program.line_of(warp.steps[lane])
    )
}

/// The report for a block in which every thread waits for another.
pub fn deadlock(program: &Program, warps: &[Warp]) -> Outcome {
    let first = |pick: fn(&Warp) -> Lanes| {
        warps.iter().find_map(|warp| Some((warp, each(pick(warp)).next()?)))
    };
    let Some((warp, lane)) = first(|warp| warp.meeting) else {
        let waiting = first(|warp| warp.barred).map(|(warp, lane)| place(program, warp, lane));
        return divergence(format!(
            "{} for threads that never reach that barrier",
            waiting.unwrap_or_default()
        ));
    };
    let mask = warp.mask_of(program, lane);
    let is_away = |&other: &usize| {
        warp.steps[other] != warp.steps[lane] || warp.mask_of(program, other) != mask
    };
    let other = each(mask & warp.live)
        .find(is_away)
        .map(|other| format!(", but {}", place(program, warp, other)));
    divergence(format!(
        "{} for all lanes of the mask {mask:#010x}{}",
        place(program, warp, lane),
        other.unwrap_or_default()
    ))
}

pub fn check_membership(
    program: &Program,
    warp: &Warp,
    lane: usize,
    mask: Lanes,
) -> Result<(), Outcome> {
    match mask >> lane & 1 {
        1 => Ok(()),
        _ => Err(divergence(format!(
            "{} with the mask {mask:#010x}, which lacks its own lane",
            place(program, warp, lane)
        ))),
    }
}

/// The lanes of a warp must all be at one `__syncthreads`.
pub fn check_aligned(program: &Program, warp: &Warp, first: usize) -> Result<(), Outcome> {
    match each(warp.barred).find(|&lane| warp.steps[lane] != warp.steps[first]) {
        None => Ok(()),
        Some(lane) => {
            let [one, other] = [first, lane].map(|lane| place(program, warp, lane));
            Err(divergence(format!(
                "{one}, and in the same warp {other}, which is another barrier"
            )))
        }
    }
}
